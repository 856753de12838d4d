use super::*;

fn from(process: &Process, from: Option<u64>, max_bytes: u32) -> ReadLog {
    ReadLog {
        process: process.id.clone(),
        channel: Channel::Stdout,
        from,
        max_bytes,
        follow: false,
    }
}

async fn exited(link: &Client) -> Process {
    let mut watch = link.watch_processes().await.unwrap();
    loop {
        if let Some(process) = watch
            .try_next()
            .await
            .unwrap()
            .unwrap()
            .pop()
            .filter(|process| process.exit_code.is_some())
        {
            return process;
        }
    }
}

#[tokio::test]
async fn a_process_outlives_its_backend_and_its_exit_is_kept_until_acknowledged() {
    let (guest, link) = Guest::linked().await;
    let request = Spawn {
        owner: Some("session".into()),
        ..Spawn::new(Command::shell("cat; echo done >&2; exit 4"))
    };
    let process = link.spawn(request.clone(), once(&link, "spawn")).await.unwrap();
    link.input(&process.id, b"a\n".to_vec(), false, once(&link, "input")).await.unwrap();
    drop(link);

    let link = guest.link(2).await.unwrap();
    assert_eq!(link.spawn(request, once(&link, "spawn")).await.unwrap(), process);
    link.input(&process.id, b"a\n".to_vec(), false, once(&link, "input")).await.unwrap();
    let mut follow = link.follow(from(&process, Some(0), 100)).await.unwrap();
    assert_eq!(follow.try_next().await.unwrap().unwrap().bytes, b"a\n");
    link.input(&process.id, b"b\n".to_vec(), true, None).await.unwrap();
    let mut rest = Vec::new();
    while let Some(log) = follow.try_next().await.unwrap() {
        rest.extend(log.bytes);
    }
    assert_eq!(rest, b"b\ndone\n");

    assert_eq!(exited(&link).await, Process { exit_code: Some(4), ..process.clone() });
    link.acknowledge(&process.id).await.unwrap();
    assert!(link.processes().await.unwrap()[0].acknowledged);
    fault(link.input(&process.id, b"late".to_vec(), false, None).await, FaultKind::Invalid);
    fault(link.stop("p9-other", None).await, FaultKind::NotFound);
}

#[tokio::test]
async fn a_log_keeps_its_newest_whole_characters() {
    let (_guest, link) = Guest::linked().await;
    let command = Command::shell("head -c 1000000 /dev/zero; printf €€€€");
    let process = link.spawn(Spawn { log_bytes: 10, ..Spawn::new(command) }, None).await.unwrap();
    exited(&link).await;
    let log = link.log(from(&process, Some(0), 7)).await.unwrap();
    assert_eq!(
        (log.offset, &*log.bytes, log.total, log.ended()),
        (1_000_003, "€€".as_bytes(), 1_000_012, false)
    );
    let last = link.log(from(&process, None, 4)).await.unwrap();
    assert_eq!((&*last.bytes, last.ended()), ("€".as_bytes(), true));
}

#[tokio::test]
async fn a_lossless_log_makes_the_process_wait_for_its_reader() {
    let (_guest, link) = Guest::linked().await;
    let request = Spawn {
        log_bytes: 1000,
        lossless: true,
        ..Spawn::new(Command::shell("head -c 1000000 /dev/zero"))
    };
    let process = link.spawn(request, None).await.unwrap();
    let (mut follow, mut read) = (link.follow(from(&process, Some(0), 1 << 20)).await.unwrap(), 0);
    while let Some(log) = follow.try_next().await.unwrap() {
        assert!(log.offset == read && log.total - read < 200_000);
        read = log.next();
        link.trim(&process.id, read).await.unwrap();
    }
    assert_eq!(read, 1_000_000);
}

#[tokio::test]
async fn stopping_a_process_ends_its_children_even_after_it_has_exited() {
    let (_guest, link) = Guest::linked().await;
    for (text, exit_code) in [("sleep 600 & echo $!; wait", 143), ("sleep 600 & echo $!", 0)] {
        let process = link.spawn(Spawn::new(Command::shell(text)), None).await.unwrap();
        let pid = link
            .follow(from(&process, Some(0), 100))
            .await
            .unwrap()
            .try_next()
            .await
            .unwrap()
            .unwrap()
            .bytes;
        if exit_code == 0 {
            exited(&link).await;
        }
        let stopped = link.stop(&process.id, None).await.unwrap();
        assert_eq!((stopped.exit_code, stopped.stopped), (Some(exit_code), exit_code != 0));
        assert!(!any_alive(str::from_utf8(&pid).unwrap()));
    }
}
