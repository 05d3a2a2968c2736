//! Plays a hostile pod against the parts of the controller that read its bytes first.
#![no_main]

use sandboxrun_protocol::{Capture, Decoder, Frame, FrameError, Report};

const LIMIT: usize = 33;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&piece, bytes)) = input.split_first() else { return };
    check(bytes, usize::from(piece) + 1);
    // Mutation seldom gets a length right, so the same bytes are also tried as the body of a message.
    check(&[&(bytes.len() as u32).to_be_bytes()[..], b"M", bytes].concat(), usize::from(piece) + 1);
});

fn check(bytes: &[u8], piece: usize) {
    let (frames, error) = decode(bytes, piece);
    assert_eq!((frames.clone(), error), decode(bytes, usize::MAX), "how the stream is cut must not matter");

    let mut capture = Capture::new(LIMIT);
    let mut encoded = Vec::new();
    for frame in &frames {
        frame.encode(&mut encoded).unwrap();
        if let Frame::Output { offset, bytes, .. } = frame {
            capture.write_at(*offset, bytes);
            assert!(capture.head().len() + capture.tail().len() <= LIMIT);
            assert!(capture.read_from(*offset, LIMIT).is_none_or(|(at, _)| at >= *offset));
        }
    }
    assert_eq!(decode(&encoded, usize::MAX), (frames, None));
}

fn decode(bytes: &[u8], piece: usize) -> (Vec<Frame<Report>>, Option<FrameError>) {
    let mut decoder = Decoder::default();
    let mut frames = Vec::new();
    for piece in bytes.chunks(piece) {
        decoder.feed(piece);
        loop {
            match decoder.next_frame() {
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break,
                Err(error) => return (frames, Some(error)),
            }
        }
    }
    (frames, None)
}
