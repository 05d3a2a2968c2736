//! Turns what a job has produced into frames, from wherever one relay has got to.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use sandboxrun_protocol::{Capture, Exit, Frame, MAX_DATA, OutputFile, Report, Skip, Stream};

use crate::collect::Collected;
use crate::workspace::{Changes, Saving};
use crate::{cell, scratch};

/// Past its head, a stream's tail is sent no more often and no faster than this, so `yes` costs the controller little.
const TAIL_INTERVAL: Duration = Duration::from_millis(100);
const TAIL_TIME_PER_BYTE: Duration = Duration::from_micros(4);
/// What each frame counts for in a batch, beside its data.
const FRAME_WEIGHT: usize = 256;

/// All that the controller is to hear of a job. It is kept for the life of the pod, for replays.
pub struct Record {
    pub stdout: Capture,
    pub stderr: Capture,
    /// The code has ended, and its workspace is being searched or has been.
    pub is_saving: bool,
    pub changes: Option<Changes>,
    pub cell: Vec<cell::Record>,
    pub ending: Option<(Collected, Exit)>,
}

impl Record {
    pub fn new(stream: Capture) -> Self {
        Self { stdout: stream.clone(), stderr: stream, is_saving: false, changes: None, cell: Vec::new(), ending: None }
    }
}

pub struct Delivery {
    stdout: Cursor,
    stderr: Cursor,
    /// Set once the relay has been told that the code has ended.
    saving: Option<Saving>,
    records_sent: usize,
    files_begun: usize,
    /// The file being sent, and how many of its bytes are still owed.
    sending: Option<(Box<dyn Read>, u64)>,
    exit_sent: bool,
}

struct Cursor {
    stream: Stream,
    offset: u64,
    next_tail: Instant,
}

impl Delivery {
    pub fn from_offsets(stdout: u64, stderr: u64) -> Self {
        let cursor = |stream, offset| Cursor { stream, offset, next_tail: Instant::now() };
        let (stdout, stderr) = (cursor(Stream::Stdout, stdout), cursor(Stream::Stderr, stderr));
        Self { stdout, stderr, saving: None, records_sent: 0, files_begun: 0, sending: None, exit_sent: false }
    }

    /// When there will be frames, if the job does nothing more.
    pub fn next_wake(&self, record: &Record) -> Option<Instant> {
        if record.ending.is_some() {
            return (!self.exit_sent).then(Instant::now);
        }
        self.stdout.due(&record.stdout).into_iter().chain(self.stderr.due(&record.stderr)).min()
    }

    /// At most the two captures and about one data frame's worth of files.
    pub fn next_frames(&mut self, record: &Record, now: Instant) -> Vec<Frame<Report>> {
        let mut frames = Vec::new();
        for (cursor, capture) in [(&mut self.stdout, &record.stdout), (&mut self.stderr, &record.stderr)] {
            if record.ending.is_some() || cursor.offset < capture.head().len() as u64 || cursor.next_tail <= now {
                cursor.catch_up(capture, now, &mut frames);
            }
        }
        if record.is_saving && self.saving.is_none() {
            self.saving = Some(Saving::default());
            frames.push(Frame::Message(Report::Saving));
        }
        let Some((collected, exit)) = &record.ending else { return frames };
        let mut data = 0;
        while !self.exit_sent && data < MAX_DATA {
            let next = self.next_change(record).or_else(|| self.next_record(record));
            let frame = next.or_else(|| self.next_data()).or_else(|| self.next_file(collected)).unwrap_or_else(|| {
                self.exit_sent = true;
                Frame::Message(Report::Exit(exit.clone()))
            });
            data += FRAME_WEIGHT + if let Frame::Data(bytes) = &frame { bytes.len() } else { 0 };
            frames.push(frame);
        }
        frames
    }

    fn next_change(&mut self, record: &Record) -> Option<Frame<Report>> {
        self.saving.as_mut()?.next_frame(record.changes.as_ref()?)
    }

    fn next_record(&mut self, record: &Record) -> Option<Frame<Report>> {
        let next = record.cell.get(self.records_sent)?;
        self.records_sent += 1;
        Some(Frame::Message(Report::Cell(next.clone())))
    }

    fn next_data(&mut self) -> Option<Frame<Report>> {
        let (file, owed) = self.sending.as_mut()?;
        let mut bytes = Vec::with_capacity(usize::try_from(*owed).unwrap_or(MAX_DATA).min(MAX_DATA));
        // A file that ends early leaves the controller short of the size it was told, which it treats as a fault.
        let length = file.take((*owed).min(MAX_DATA as u64)).read_to_end(&mut bytes).ok().filter(|&read| read > 0)?;
        *owed -= length as u64;
        Some(Frame::Data(bytes))
    }

    fn next_file(&mut self, collected: &Collected) -> Option<Frame<Report>> {
        let is_result = self.files_begun == 0 && collected.result.is_some();
        let mut file: OutputFile = collected.result.iter().chain(&collected.files).nth(self.files_begun)?.clone();
        self.files_begun += 1;
        self.sending = None;
        if let Some(bytes) = collected.previews.get(&file.path) {
            self.sending = Some((Box::new(io::Cursor::new(bytes.clone())), file.size));
        } else if file.skipped.is_none() {
            match scratch::open_untrusted(&collected.folder.join(&file.path)) {
                Ok(opened) => self.sending = Some((Box::new(opened), file.size)),
                Err(_) => file.skipped = Some(Skip::Unreadable),
            }
        }
        Some(Frame::Message(if is_result { Report::Result(file) } else { Report::File(file) }))
    }
}

impl Cursor {
    fn due(&self, capture: &Capture) -> Option<Instant> {
        let in_head = self.offset < capture.head().len() as u64;
        (self.offset < capture.total()).then(|| if in_head { Instant::now() } else { self.next_tail })
    }

    fn catch_up(&mut self, capture: &Capture, now: Instant, frames: &mut Vec<Frame<Report>>) {
        let mut of_tail = 0;
        while let Some((offset, bytes)) = capture.read_from(self.offset, MAX_DATA) {
            self.offset = offset + bytes.len() as u64;
            if offset >= capture.head().len() as u64 {
                of_tail = u32::try_from(bytes.len()).unwrap_or(u32::MAX).saturating_add(of_tail);
                self.next_tail = now + TAIL_INTERVAL.max(TAIL_TIME_PER_BYTE * of_tail);
            }
            frames.push(Frame::Output { stream: self.stream, offset, bytes });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_head_goes_out_at_once_and_a_flood_at_a_bounded_rate() {
        let mut record = Record::new(Capture::new(2000));
        let mut delivery = Delivery::from_offsets(0, 0);
        let start = Instant::now();
        let mut frames_in_second = |second: u64, record: &mut Record, write: &[u8]| -> usize {
            let each_millisecond = (0..1000).map(|millis| {
                record.stdout.push(write);
                delivery.next_frames(record, start + Duration::from_millis(second * 1000 + millis)).len()
            });
            each_millisecond.sum()
        };
        assert_eq!(frames_in_second(0, &mut record, b"y"), 1000);
        assert_eq!(frames_in_second(1, &mut record, &[b'y'; 5000]), 10);
    }
}
