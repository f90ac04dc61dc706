//! The three framings, and text.

use proptest::{collection::vec, prelude::*};
use terret_vendors::{Frame, Framer, StreamMode, StreamMode::*};

use crate::support::{reads, seeded};

const TOO_LONG: &[u8] = b"<too long>";
const CUT_SHORT: &[u8] = b"<cut short>";
const NO_LIMIT: usize = 1 << 20;

fn frames(mode: Option<StreamMode>, limit: usize, bytes: &[u8], sizes: &[usize]) -> Vec<Vec<u8>> {
    let (mut framer, mut frames) = (Framer::with_limit(mode, limit), Vec::new());
    let mut keep = |frame: Frame<'_>| {
        frames.push(match frame {
            Frame::Whole(frame) => frame.to_vec(),
            Frame::TooLong => TOO_LONG.to_vec(),
            Frame::CutShort => CUT_SHORT.to_vec(),
        })
    };
    for read in reads(bytes, sizes) {
        framer.buffer().extend_from_slice(read);
        framer.drain(&mut keep);
        assert!(framer.buffer().len() <= limit + 4, "it holds more than one frame's worth");
    }
    framer.finish(&mut keep);
    frames
}

fn encode(mode: StreamMode, payloads: &[Vec<u8>], ending: &[u8]) -> Vec<u8> {
    let one = |payload: &Vec<u8>| match mode {
        NdjsonLines => [payload, ending].concat(),
        LengthPrefixed => [&(payload.len() as u32).to_be_bytes()[..], payload].concat(),
        SseEvents => {
            let lines = payload.split(|byte| *byte == b'\n').flat_map(|line| [b"data: ", line, ending].concat());
            lines.chain(ending.iter().copied()).collect()
        }
    };
    payloads.iter().flat_map(one).collect()
}

fn sizes() -> impl Strategy<Value = Vec<usize>> {
    vec(1..40_usize, 1..6)
}

/// Any bytes between braces, but for those that the framing cannot carry.
fn payloads(barred: &'static [u8]) -> impl Strategy<Value = Vec<Vec<u8>>> {
    let byte = prop_oneof![any::<u8>(), Just(b'\n'), Just(b' ')];
    let inside = vec(byte.prop_map(|byte| if barred.contains(&byte) { b'x' } else { byte }), 0..60);
    vec(inside.prop_map(|inside| [b"{", &inside[..], b"}"].concat()), 0..8)
}

fn framed_payloads() -> impl Strategy<Value = (StreamMode, Vec<Vec<u8>>)> {
    prop_oneof![
        (Just(NdjsonLines), payloads(b"\n")),
        (Just(SseEvents), payloads(b"\r")),
        (Just(LengthPrefixed), payloads(b"")),
    ]
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn p3_frames_survive_any_cutting((mode, payloads) in framed_payloads(), crlf: bool, sizes in sizes()) {
        let bytes = encode(mode, &payloads, if crlf { b"\r\n" } else { b"\n" });
        prop_assert_eq!(frames(Some(mode), NO_LIMIT, &bytes, &sizes), payloads);
    }

    #[test]
    fn p3_text_is_passed_on_whole(payloads in payloads(b""), sizes in sizes()) {
        prop_assert_eq!(frames(None, NO_LIMIT, &payloads.concat(), &sizes).concat(), payloads.concat());
    }

    #[test]
    fn p2_a_frame_past_the_limit_costs_only_itself(
        (mode, payloads) in framed_payloads(), limit in 8..60_usize, sizes in sizes(),
    ) {
        let is_too_long = |payload: &[u8]| {
            let has_long_line = payload.split(|byte| *byte == b'\n').any(|line| "data: ".len() + line.len() > limit);
            payload.len() > limit || (mode == SseEvents && has_long_line)
        };
        let wanted: Vec<&[u8]> = payloads.iter().map(|one| if is_too_long(one) { TOO_LONG } else { one }).collect();
        prop_assert_eq!(frames(Some(mode), limit, &encode(mode, &payloads, b"\n"), &sizes), wanted);
    }

    #[test]
    fn any_bytes_give_the_same_frames_however_they_are_cut(
        text in "(data:|data: |\n|\r\n|\u{feff}|é|[\0-\u{6}]|\0\0\0|[a-z: ]{1,9}){0,40}",
        limit in 1..30_usize,
        sizes in sizes(),
    ) {
        for mode in [None, Some(NdjsonLines), Some(SseEvents), Some(LengthPrefixed)] {
            let bytes = text.as_bytes();
            prop_assert_eq!(frames(mode, limit, bytes, &sizes), frames(mode, limit, bytes, &[usize::MAX]));
        }
    }
}

#[test]
fn p4_the_edges_of_each_framing() {
    let cases: [(StreamMode, &str, &[&str]); 7] = [
        (NdjsonLines, "\u{feff}one\r\n\n  \ntwo\u{2028}three\rfour", &["one", "two\u{2028}three\rfour"]),
        (NdjsonLines, "\u{feff}\none", &["one"]),
        (SseEvents, ": ping\nevent: x\nid: 1\ndata:one\ndata:  two\n\n\ndata: last", &["one\n two", "last"]),
        (SseEvents, "event: empty\n\ndata:\n\n", &[]),
        (LengthPrefixed, "\0\0\0\0\0\0\0\x02ok", &["ok"]),
        (LengthPrefixed, "\0\0\0\x02ok\0\0\0\x09short", &["ok", "<cut short>"]),
        (LengthPrefixed, "\0\0", &["<cut short>"]),
    ];
    for (mode, input, wanted) in cases {
        let wanted: Vec<&[u8]> = wanted.iter().map(|frame| frame.as_bytes()).collect();
        assert_eq!(frames(Some(mode), NO_LIMIT, input.as_bytes(), &[3]), wanted, "{input:?}");
    }
}
