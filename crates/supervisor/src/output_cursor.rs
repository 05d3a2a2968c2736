//! Turns what a job has produced into frames, starting from the offsets that one relay asked for.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use sandboxrun_protocol::{Capture, Exit, Frame, MAX_DATA, OutputFile, Report, Skip, Stream};

use crate::collect::Collected;
use crate::workspace::{Changes, Saving};
use crate::{cell, scratch};

/// Past its head, a stream's tail is sent no more often and no faster than this, so `yes` costs the controller little.
const TAIL_INTERVAL: Duration = Duration::from_millis(100);
const TAIL_TIME_PER_BYTE: Duration = Duration::from_micros(4);
/// Each frame counts as this many bytes in a batch, beside its data, so that empty frames fill a batch too.
const FRAME_WEIGHT: usize = 256;

/// All that a job has produced. It is kept for the life of the pod, so that it can be sent again after a broken stream.
pub struct JobOutput {
    pub stdout: Capture,
    pub stderr: Capture,
    /// The code has ended, and its workspace is being searched or has been.
    pub is_saving: bool,
    pub changes: Option<Changes>,
    pub cell: Vec<cell::Record>,
    pub ending: Option<(Collected, Exit)>,
}

impl JobOutput {
    pub fn new(stream: Capture) -> Self {
        Self { stdout: stream.clone(), stderr: stream, is_saving: false, changes: None, cell: Vec::new(), ending: None }
    }
}

pub struct OutputCursor {
    stdout: StreamCursor,
    stderr: StreamCursor,
    /// This is set once the relay has been told that the code has ended.
    saving: Option<Saving>,
    records_sent: usize,
    files_begun: usize,
    /// The file being sent, and how many of its bytes are still owed.
    sending: Option<(Box<dyn Read>, u64)>,
    exit_sent: bool,
}

struct StreamCursor {
    stream: Stream,
    offset: u64,
    next_tail: Instant,
}

impl OutputCursor {
    pub fn from_offsets(stdout: u64, stderr: u64) -> Self {
        let cursor = |stream, offset| StreamCursor { stream, offset, next_tail: Instant::now() };
        Self {
            stdout: cursor(Stream::Stdout, stdout),
            stderr: cursor(Stream::Stderr, stderr),
            saving: None,
            records_sent: 0,
            files_begun: 0,
            sending: None,
            exit_sent: false,
        }
    }

    /// Returns when frames will next be due, if the job does nothing more.
    pub fn next_wake(&self, output: &JobOutput) -> Option<Instant> {
        if output.ending.is_some() {
            return (!self.exit_sent).then(Instant::now);
        }
        self.stdout.due(&output.stdout).into_iter().chain(self.stderr.due(&output.stderr)).min()
    }

    /// Returns a batch of at most the two captures and about one data frame's worth of files.
    pub fn next_frames(&mut self, output: &JobOutput, now: Instant) -> Vec<Frame<Report>> {
        let mut frames = Vec::new();
        for (cursor, capture) in [(&mut self.stdout, &output.stdout), (&mut self.stderr, &output.stderr)] {
            if output.ending.is_some() || cursor.is_in_head(capture) || cursor.next_tail <= now {
                cursor.catch_up(capture, now, &mut frames);
            }
        }

        if output.is_saving && self.saving.is_none() {
            self.saving = Some(Saving::default());
            frames.push(Frame::Message(Report::Saving));
        }

        let Some((collected, exit)) = &output.ending else { return frames };
        let mut batch_bytes = 0;
        while !self.exit_sent && batch_bytes < MAX_DATA {
            let frame = self.next_final_frame(output, collected, exit);
            batch_bytes += FRAME_WEIGHT;
            if let Frame::Data(bytes) = &frame {
                batch_bytes += bytes.len();
            }
            frames.push(frame);
        }
        frames
    }

    /// After the code's end come the workspace's changes, the cell's records, the files and the exit, in that order.
    fn next_final_frame(&mut self, output: &JobOutput, collected: &Collected, exit: &Exit) -> Frame<Report> {
        let next = self
            .next_change(output)
            .or_else(|| self.next_cell_record(output))
            .or_else(|| self.next_data())
            .or_else(|| self.next_file(collected));

        self.exit_sent = next.is_none();
        next.unwrap_or_else(|| Frame::Message(Report::Exit(exit.clone())))
    }

    fn next_change(&mut self, output: &JobOutput) -> Option<Frame<Report>> {
        self.saving.as_mut()?.next_frame(output.changes.as_ref()?)
    }

    fn next_cell_record(&mut self, output: &JobOutput) -> Option<Frame<Report>> {
        let next = output.cell.get(self.records_sent)?;
        self.records_sent += 1;
        Some(Frame::Message(Report::Cell(next.clone())))
    }

    fn next_data(&mut self) -> Option<Frame<Report>> {
        let (file, owed) = self.sending.as_mut()?;
        let wanted = usize::try_from(*owed).unwrap_or(MAX_DATA).min(MAX_DATA);
        let mut bytes = Vec::with_capacity(wanted);

        // A file that ends early leaves the controller short of the size it was told, which it treats as a fault.
        let length = file.take(wanted as u64).read_to_end(&mut bytes).ok()?;
        if length == 0 {
            return None;
        }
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
            let folder = if is_result { &collected.result_folder } else { &collected.folder };
            match scratch::open_untrusted(&folder.join(&file.path)) {
                Ok(opened) => self.sending = Some((Box::new(opened), file.size)),
                Err(_) => file.skipped = Some(Skip::Unreadable),
            }
        }
        Some(Frame::Message(if is_result { Report::Result(file) } else { Report::File(file) }))
    }
}

impl StreamCursor {
    fn is_in_head(&self, capture: &Capture) -> bool {
        self.offset < capture.head().len() as u64
    }

    fn due(&self, capture: &Capture) -> Option<Instant> {
        if self.offset >= capture.total() {
            return None;
        }
        Some(if self.is_in_head(capture) { Instant::now() } else { self.next_tail })
    }

    fn catch_up(&mut self, capture: &Capture, now: Instant, frames: &mut Vec<Frame<Report>>) {
        let mut tail_bytes = 0;
        while let Some((offset, bytes)) = capture.read_from(self.offset, MAX_DATA) {
            self.offset = offset + bytes.len() as u64;
            if offset >= capture.head().len() as u64 {
                tail_bytes = u32::try_from(bytes.len()).unwrap_or(u32::MAX).saturating_add(tail_bytes);
                self.next_tail = now + TAIL_INTERVAL.max(TAIL_TIME_PER_BYTE * tail_bytes);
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
        let mut output = JobOutput::new(Capture::new(2000));
        let mut cursor = OutputCursor::from_offsets(0, 0);
        let start = Instant::now();
        let mut frames_in_second = |second: u64, output: &mut JobOutput, write: &[u8]| -> usize {
            let each_millisecond = (0..1000).map(|millis| {
                output.stdout.push(write);
                cursor.next_frames(output, start + Duration::from_millis(second * 1000 + millis)).len()
            });
            each_millisecond.sum()
        };
        assert_eq!(frames_in_second(0, &mut output, b"y"), 1000);
        assert_eq!(frames_in_second(1, &mut output, &[b'y'; 5000]), 10);
    }
}
