use std::pin::pin;
use std::task::Context;

use super::*;

pub(super) fn now<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

fn deliver(from: &Mux, to: &Mux) -> Vec<Stream> {
    to.receive(&now(from.outgoing()).flatten().unwrap_or_default()).unwrap()
}

fn greeted_backend() -> Mux {
    let backend = Mux::new(Side::Backend);
    deliver(&Mux::new(Side::Guest), &backend);
    backend
}

pub(super) fn frame(kind: u8, id: u64, amount: usize) -> Vec<u8> {
    let data = vec![0; if kind == DATA { amount.min(MAX_FRAME) } else { 0 }];
    [&[kind][..], &id.to_le_bytes(), &(amount as u32).to_le_bytes(), &data].concat()
}

#[test]
fn a_message_survives_delivery_byte_by_byte_and_the_drop_of_its_stream() {
    let (backend, guest) = (Mux::new(Side::Backend), Mux::new(Side::Guest));
    now(backend.open().send(&"hello")).unwrap().unwrap();
    let bytes = now(backend.outgoing()).flatten().unwrap();
    let streams: Vec<_> = bytes.iter().flat_map(|byte| guest.receive(&[*byte]).unwrap()).collect();
    assert_eq!(now(streams[0].receive(&mut Vec::new(), 99)), Some(Ok("hello".to_owned())));
    assert_eq!(
        now(streams[0].read(&mut [0])),
        Some(Err(StreamError::Reset)),
        "a drop is not a clean end"
    );
}

#[test]
fn an_unread_stream_stops_its_own_writer_and_no_other() {
    let (backend, guest) = (Mux::new(Side::Backend), Mux::new(Side::Guest));
    let (slow, quick) = (backend.open(), backend.open());
    let accepted = deliver(&backend, &guest);
    let mut sent = 0;
    while now(slow.write_all(&[0; MAX_FRAME])).is_some() {
        sent += MAX_FRAME;
        deliver(&backend, &guest);
    }
    assert_eq!(sent, WINDOW);
    assert_eq!(now(quick.write_all(b"x")), Some(Ok(())));
    assert_eq!(now(accepted[0].read(&mut [0; MAX_FRAME])), Some(Ok(MAX_FRAME)));
    deliver(&guest, &backend);
    assert_eq!(now(slow.write_all(&[0; MAX_FRAME])), Some(Ok(())));
}

#[test]
fn a_peer_that_breaks_a_rule_is_cut_off() {
    for bytes in [
        frame(9, 1, 0),
        frame(DATA, 1, usize::MAX),
        frame(DATA, 1, MAX_FRAME).repeat(5),
        frame(CREDIT, 1, 1),
        frame(OPEN, 3, 0),
        frame(OPEN, 2, 0).repeat(2),
        [frame(END, 1, 0), frame(DATA, 1, 1)].concat(),
    ] {
        let backend = greeted_backend();
        let stream = backend.open();
        assert!(
            matches!(backend.receive(&bytes), Err(CloseReason::Violation(_))),
            "{:?}",
            &bytes[..HEADER]
        );
        assert!(stream.is_closed());
    }
}

#[test]
fn a_peer_that_opens_streams_without_end_gets_a_bounded_number_and_is_then_cut_off() {
    let backend = greeted_backend();
    let mut held = Vec::new();
    let cut = (1..1_000_000)
        .find(|n| backend.receive(&frame(OPEN, n * 2, 0)).map(|new| held.extend(new)).is_err());
    assert_eq!(held.len(), Mux::GUEST_STREAMS);
    assert!(cut.is_some());
}

#[test]
fn another_version_or_another_program_is_named() {
    assert_eq!(
        Mux::new(Side::Backend).receive(b"outboard\x63\0\0\0").err(),
        Some(CloseReason::Version(99))
    );
    let error = Mux::new(Side::Backend).receive(b"exec format error\n").err().unwrap();
    assert!(error.to_string().contains("exec format error"));
}
