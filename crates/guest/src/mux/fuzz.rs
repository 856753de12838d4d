//! Frames from a hostile peer, and any order of events between two honest ones.

use std::sync::LazyLock;

use outboard_fuzz::{Target, pieces};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::tests::{frame, now};
use super::*;
use crate::protocol::*;

fn sent(mux: &Mux) -> Vec<u8> {
    now(mux.outgoing()).flatten().unwrap_or_default()
}

fn assert_bounded(mux: &Mux) {
    let state = mux.lock();
    assert!(state.incoming.len() < HEADER + MAX_FRAME);
    assert!(state.outgoing.len() <= MAX_OUTGOING + HEADER + MAX_FRAME);
    for slot in state.streams.values() {
        assert!(slot.received.len() + slot.uncredited <= WINDOW && slot.in_flight <= WINDOW);
    }
}

/// What each stream held and how it ended, then what was sent back.
type Received = (Vec<(Vec<u8>, Option<Result<usize, StreamError>>)>, Vec<u8>);

fn receive_all<'a>(
    side: Side,
    chunks: impl Iterator<Item = &'a [u8]>,
) -> Result<Received, CloseReason> {
    let mux = Mux::new(side);
    mux.receive(&sent(&Mux::new(side))).unwrap();
    let mut streams = vec![mux.open(), mux.open()];
    now(streams[0].write_all(b"ask")).unwrap().unwrap();
    for chunk in chunks {
        streams.extend(mux.receive(chunk)?);
    }
    assert_bounded(&mux);
    let drain = |stream: &Stream| {
        let mut bytes = vec![0; outboard_fuzz::MAX_INPUT];
        let count = now(stream.read(&mut bytes)).and_then(Result::ok).unwrap_or(0);
        (bytes[..count].to_vec(), now(stream.read(&mut bytes)))
    };
    Ok((streams.iter().map(drain).collect(), sent(&mux)))
}

#[test]
fn frames_mean_the_same_to_either_side_however_they_arrive() {
    let seeds = [(1, 2), (2, 1)].map(|(ours, theirs)| {
        let frames = [
            (OPEN, theirs + 4, 0),
            (DATA, theirs + 4, 3),
            (CREDIT, ours, 2),
            (DATA, ours, 5),
            (END, ours, 0),
            (CLOSE, theirs + 4, 0),
        ];
        frames.map(|(kind, id, amount)| frame(kind, id, amount)).concat()
    });
    Target::new(seeds).run(|bytes| {
        for side in [Side::Backend, Side::Guest] {
            assert_eq!(receive_all(side, [bytes].into_iter()), receive_all(side, pieces(bytes)));
            let ungreeted = Mux::new(side);
            let _ = pieces(bytes).try_for_each(|piece| ungreeted.receive(piece).map(drop));
            assert_bounded(&ungreeted);
        }
    });
}

/// One end of a stream, which writes and expects [`pattern`].
#[derive(Default)]
struct End {
    stream: Option<Stream>,
    written: usize,
    read: usize,
    has_ended: bool,
}

fn pattern(from: usize, length: usize) -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> =
        LazyLock::new(|| (0..251).cycle().take(251 + 2 * MAX_FRAME).collect());
    &BYTES[from % 251..][..length]
}

#[test]
fn honest_peers_lose_nothing_in_any_order_of_events() {
    // A step is two bytes: what is done, by which side and on which stream; then how much.
    let seeds: [&[u8]; 2] = [
        b"\x00\xff\x00\xff\x00\xff\x00\xff\x00\xff\x02\xff\x09\xff\x0a\x01\x03\x00\x02\xff\x09\xff\x09\xff",
        b"\x18\x10\x1a\x05\x1a\xff\x11\x02\x1c\x00\x1a\xff\x11\xff\x11\xff\x10\x01\x04\x00\x02\xff\x09\x01",
    ];
    Target::new(seeds).rounds(500).run(|steps| {
        let muxes = [Side::Backend, Side::Guest].map(Mux::new);
        let mut pairs = [0, 1].map(|opener| {
            let mut pair = [End::default(), End::default()];
            pair[opener].stream = Some(muxes[opener].open());
            pair[1 - opener].stream =
                muxes[1 - opener].receive(&sent(&muxes[opener])).unwrap().pop();
            pair
        });
        let (mut pipes, mut buffer) = ([Vec::new(), Vec::new()], vec![0; 2 * MAX_FRAME]);
        for &[step, amount] in steps.as_chunks().0.iter().take(200) {
            let (side, amount) =
                (usize::from(step >> 3 & 1), (1 + usize::from(amount)).pow(2) + 13);
            let [first, second] = &mut pairs[usize::from(step >> 4 & 1)];
            let (near, far) = if side == 0 { (first, second) } else { (second, first) };
            match (step & 7, &near.stream) {
                (0 | 5, Some(stream)) => {
                    let bytes = pattern(near.written, amount);
                    let wrote = now(poll_fn(|context| stream.poll_write(context, bytes)));
                    near.written += wrote.and_then(Result::ok).unwrap_or(0);
                }
                (1 | 6, Some(stream)) => match now(stream.read(&mut buffer[..amount])) {
                    Some(Ok(0)) => assert!(far.has_ended && near.read == far.written),
                    Some(Ok(count)) => {
                        assert!(buffer[..count] == *pattern(near.read, count));
                        near.read += count;
                    }
                    Some(Err(_)) => assert!(far.stream.is_none() && near.read == far.written),
                    None => {}
                },
                (3, Some(stream)) => {
                    stream.end();
                    near.has_ended = true;
                }
                (4, _) => near.stream = None,
                _ => {
                    pipes[side].append(&mut sent(&muxes[side]));
                    let count = pipes[side].len().min(amount);
                    muxes[1 - side].receive(pipes[side].drain(..count).as_slice()).unwrap();
                }
            }
            muxes.iter().for_each(assert_bounded);
        }
    });
}

/// Receives `bytes` as one message, and encodes that again.
fn round_trip<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<Vec<u8>> {
    let (backend, guest) = (Mux::new(Side::Backend), Mux::new(Side::Guest));
    let (writer, mut partial) = (backend.open(), Vec::new());
    let reader = guest.receive(&sent(&backend)).unwrap().remove(0);
    let framed = [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    let message = pieces(&framed).find_map(|piece| {
        now(writer.write_all(piece)).unwrap().unwrap();
        guest.receive(&sent(&backend)).unwrap();
        now(reader.receive::<T>(&mut partial, bytes.len()))
    });
    let message = message.expect("a whole message is answered");
    assert_eq!(message.is_ok(), postcard::from_bytes::<T>(bytes).is_ok());
    Some(postcard::to_stdvec(&message.ok()?).unwrap())
}

fn survives_a_round_trip<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    if let Some(encoded) = round_trip::<T>(bytes) {
        assert!(encoded.len() <= bytes.len(), "it holds more than was sent");
        assert_eq!(round_trip::<T>(&encoded), Some(encoded));
    }
}

#[test]
fn a_request_holds_only_what_was_sent() {
    let requests = [
        Request::Hello(Hello { lease: 300, env: vec![("A".into(), "é".into())], proxy: true }),
        Request::Exec(Exec { stdin: Stdin::Bytes(vec![1, 2]), ..Exec::new(Command::shell("ls")) }),
        Request::Spawn(Spawn::new(Command::argv(["a", "b"]))),
        Request::Pack { root: Root::Home, without: vec![".git".into()] },
    ];
    let once = || Some(OperationId { operation: "1".into(), boot: "b".into() });
    let seeds =
        requests.map(|request| postcard::to_stdvec(&Call { op_id: once(), request }).unwrap());
    Target::new(seeds).run(survives_a_round_trip::<Call>);
}

#[test]
fn a_reply_holds_only_what_was_sent() {
    let found = Match { path: "a".into(), line: 1, text: "é".into(), encoding: None };
    let replies = [
        Reply::Fault(Fault::invalid("no")),
        Reply::Exited(Outcome::default()),
        Reply::Log(Log { offset: u64::MAX, bytes: vec![1], total: 1, exit_code: Some(-1) }),
        Reply::Lines(Lines { lines: vec![Line { text: "a".into(), cut: 1 }], ..Lines::default() }),
        Reply::Matches(Found { items: vec![found], truncated: true, skipped: Vec::new() }),
    ];
    Target::new(replies.map(|reply| postcard::to_stdvec(&reply).unwrap()))
        .run(survives_a_round_trip::<Reply>);
}
