//! How bytes are cut into reads changes no frame.
#![no_main]

use terret_vendors::{Frame, Framer, StreamMode};

const LIMIT: usize = 48;

fn frames<'a>(mode: Option<StreamMode>, reads: impl Iterator<Item = &'a [u8]>) -> Vec<Result<Vec<u8>, String>> {
    let (mut framer, mut all) = (Framer::with_limit(mode, LIMIT), Vec::new());
    let mut keep = |frame: Frame<'_>| {
        all.push(if let Frame::Whole(bytes) = frame { Ok(bytes.to_vec()) } else { Err(format!("{frame:?}")) })
    };
    for read in reads {
        framer.buffer().extend_from_slice(read);
        framer.drain(&mut keep);
    }
    framer.finish(&mut keep);
    all
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, bytes @ ..] = input else { return };
    let reads = || bytes.chunks(usize::from(*size % 64) + 1);
    for mode in [StreamMode::NdjsonLines, StreamMode::SseEvents, StreamMode::LengthPrefixed] {
        assert_eq!(frames(Some(mode), reads()), frames(Some(mode), [bytes].into_iter()), "{mode:?}");
    }
    // Text has no frames to agree on, and short lines lose no byte.
    if bytes.split(|byte| *byte == b'\n').all(|line| line.len() < LIMIT) {
        assert_eq!(frames(None, reads()).into_iter().flat_map(Result::unwrap).collect::<Vec<_>>(), bytes);
    }
});
