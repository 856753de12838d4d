use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::{both_ways, create};
use crate::pty::Terminal;

#[tokio::test]
async fn files_go_in_and_come_out_byte_for_byte() {
    both_ways(async |env| {
        let id = &*create(env, &[]).await;
        let bytes: Vec<u8> = (0..251).cycle().take(3 << 20).collect();
        let odd = "-a b/it's \"&?#\n.bin";
        let put =
            env.run_with_input(["sandbox", "put", "--json", id, "--", "-", odd], &bytes).await;
        assert_eq!(put.succeeded().json()["bytes"], bytes.len());
        let piped = env.command(["sandbox", "get", id, "--", odd]).output().await.unwrap();
        assert!(piped.status.success() && piped.stdout == bytes);
        env.run(["sandbox", "get", id, "--", odd, "."]).await.succeeded();
        assert!(fs::read(env.path("work/it's \"&?#\n.bin")).unwrap() == bytes);

        let script = env.write("work/hello.sh", "#!/bin/sh\necho hello # \x1b[2J\n");
        fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
        env.run(["sandbox", "put", id, "hello.sh", "bin/"]).await.succeeded();
        let ran = env.run(["sandbox", "exec", id, "bin/hello.sh"]).await;
        assert_eq!(ran.succeeded().stdout, "hello\n");
        let shown =
            Terminal::start(env.command(["sandbox", "get", id, "bin/hello.sh"])).end().await;
        assert_eq!(shown, (Some(0), "#!/bin/sh\necho hello # \n".to_owned()));
    })
    .await;
}

#[tokio::test]
async fn a_copy_that_fails_says_why_and_harms_no_file() {
    both_ways(async |env| {
        let id = &*create(env, &[]).await;
        let precious = env.write("work/precious", "mine");
        env.run(["sandbox", "get", id, "missing", "precious"]).await.exited(1, "missing");
        env.run(["sandbox", "get", "sbx_none", "file"]).await.exited(2, "there is no sandbox");
        env.run(["sandbox", "put", id, "missing"]).await.exited(2, "cannot read");
        env.run(["sandbox", "put", id, "../work"]).await.exited(2, "is a folder");
        env.run(["sandbox", "put", id, "-"]).await.exited(2, "give the file a name");

        symlink(&precious, env.path("work/link")).unwrap();
        env.run_with_input(["sandbox", "put", id, "-", "file"], b"theirs").await.succeeded();
        env.run(["sandbox", "get", id, "file", "link"]).await.succeeded();
        assert_eq!(fs::read_to_string(env.path("work/link")).unwrap(), "theirs");
        assert_eq!(fs::read_to_string(precious).unwrap(), "mine");
        assert_eq!(fs::read_dir(env.path("work")).unwrap().count(), 2);
    })
    .await;
}

#[tokio::test]
async fn a_link_to_a_folder_is_followed_only_if_it_ends_with_a_slash() {
    let env = super::new_env().await;
    let id = &*create(&env, &[]).await;
    let precious = env.write("elsewhere/file", "mine");
    symlink(env.path("elsewhere"), env.path("work/link")).unwrap();
    env.run_with_input(["sandbox", "put", id, "-", "file"], b"theirs").await.succeeded();

    env.run(["sandbox", "get", id, "file", "link"]).await.exited(2, "end it with /");
    assert_eq!(fs::read_to_string(&precious).unwrap(), "mine");
    env.run(["sandbox", "get", id, "file", "link/"]).await.succeeded();
    assert_eq!(fs::read_to_string(precious).unwrap(), "theirs");
}
