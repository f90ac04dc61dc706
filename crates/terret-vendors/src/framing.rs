//! Cuts a CLI's output into frames, the same however the bytes were cut into reads.

use terret_protocol::limits::FRAME_BYTES;

use crate::StreamMode;

/// Most CLIs print little, and hundreds may run at once, so reads start small.
const SMALLEST_READ: usize = 2 * 1024;
const LARGEST_READ: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    Whole(&'a [u8]),
    /// A frame past the limit, which is skipped.
    TooLong,
    /// The output ended inside a frame whose length was given.
    CutShort,
}

pub struct Framer {
    /// `None` passes on text: whole lines with their endings.
    mode: Option<StreamMode>,
    limit: usize,
    buffer: Vec<u8>,
    /// The part of the buffer that is known to hold no line ending.
    searched: usize,
    read_size: usize,
    /// Bytes of an overlong frame that are still to come. For a line, any number above 0.
    skipping: usize,
    event: SseEvent,
}

impl Framer {
    pub fn new(mode: Option<StreamMode>) -> Self {
        Self::with_limit(mode, FRAME_BYTES as usize)
    }

    pub fn with_limit(mode: Option<StreamMode>, limit: usize) -> Self {
        let event = SseEvent::default();
        Self { mode, limit, buffer: Vec::new(), searched: 0, read_size: SMALLEST_READ, skipping: 0, event }
    }

    /// The buffer to append the next read to, with room for it.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        if self.buffer.capacity() - self.buffer.len() < self.read_size / 2 {
            self.buffer.reserve(self.read_size);
        }
        &mut self.buffer
    }

    /// Hands over each frame that is now complete.
    pub fn drain(&mut self, mut each: impl FnMut(Frame<'_>)) {
        if self.buffer.len() == self.buffer.capacity() {
            self.read_size = (self.read_size * 2).min(LARGEST_READ);
        }
        let used = match self.mode {
            Some(StreamMode::LengthPrefixed) => self.drain_prefixed(&mut each),
            _ => self.drain_lines(&mut each),
        };
        self.buffer.drain(..used);
        self.searched = self.buffer.len();
        if used > 0 && self.buffer.capacity() > 4 * LARGEST_READ {
            self.buffer.shrink_to(2 * LARGEST_READ);
        }
    }

    /// Hands over what the end of the output completes.
    pub fn finish(&mut self, mut each: impl FnMut(Frame<'_>)) {
        self.drain(&mut each);
        let rest = std::mem::take(&mut self.buffer);
        self.searched = 0;
        match self.mode {
            _ if rest.is_empty() => {}
            Some(StreamMode::LengthPrefixed) => each(Frame::CutShort),
            mode => self.event.line(mode, Frame::Whole(&rest), self.limit, &mut each),
        }
        self.event.dispatch(&mut each);
    }

    fn drain_lines(&mut self, each: &mut impl FnMut(Frame<'_>)) -> usize {
        let mut start = 0;
        for offset in memchr::memchr_iter(b'\n', &self.buffer[self.searched..]) {
            let end = self.searched + offset;
            if std::mem::take(&mut self.skipping) == 0 {
                let line =
                    if end - start > self.limit { Frame::TooLong } else { Frame::Whole(&self.buffer[start..=end]) };
                self.event.line(self.mode, line, self.limit, each);
            }
            start = end + 1;
        }
        if self.skipping == 0 && self.buffer.len() - start > self.limit {
            self.event.line(self.mode, Frame::TooLong, self.limit, each);
            self.skipping = 1;
        }
        if self.skipping > 0 { self.buffer.len() } else { start }
    }

    fn drain_prefixed(&mut self, each: &mut impl FnMut(Frame<'_>)) -> usize {
        let mut rest = &self.buffer[..];
        loop {
            let skipped = self.skipping.min(rest.len());
            self.skipping -= skipped;
            rest = &rest[skipped..];
            let Some((length, body)) = rest.split_first_chunk() else { break };
            let length = u32::from_be_bytes(*length) as usize;
            if length > self.limit {
                each(Frame::TooLong);
                (self.skipping, rest) = (length, body);
            } else if let Some((frame, after)) = body.split_at_checked(length) {
                if length > 0 {
                    each(Frame::Whole(frame));
                }
                rest = after;
            } else {
                break;
            }
        }
        self.buffer.len() - rest.len()
    }
}

/// The server-sent event that is being gathered. In the other modes each line passes straight through.
#[derive(Default)]
struct SseEvent {
    /// Each line of data, followed by a line feed.
    data: Vec<u8>,
    too_long: bool,
}

impl SseEvent {
    fn line(&mut self, mode: Option<StreamMode>, line: Frame<'_>, limit: usize, each: &mut impl FnMut(Frame<'_>)) {
        match (mode, line) {
            (Some(StreamMode::SseEvents), Frame::Whole(line)) => match bare(line) {
                [] => self.dispatch(each),
                [b'd', b'a', b't', b'a', b':', data @ ..] => {
                    let data = data.trim_prefix(b" ");
                    self.too_long |= self.data.len() + data.len() > limit;
                    if !self.too_long {
                        self.data.extend_from_slice(data);
                        self.data.push(b'\n');
                    }
                }
                _ => {}
            },
            (Some(StreamMode::SseEvents), _) => self.too_long = true,
            (Some(_), Frame::Whole(line)) if bare(line).trim_ascii().is_empty() => {}
            (Some(_), Frame::Whole(line)) => each(Frame::Whole(bare(line))),
            _ => each(line),
        }
    }

    fn dispatch(&mut self, each: &mut impl FnMut(Frame<'_>)) {
        match std::mem::take(self) {
            Self { too_long: true, .. } => each(Frame::TooLong),
            Self { data, .. } if data.len() > 1 => each(Frame::Whole(&data[..data.len() - 1])),
            Self { .. } => {}
        }
    }
}

/// A line without its ending, or the byte-order mark that some programs begin with.
fn bare(line: &[u8]) -> &[u8] {
    line.trim_suffix(b"\n").trim_suffix(b"\r").trim_prefix("\u{feff}".as_bytes())
}
