//! A capture is compared with the plain way to get the same: keep everything, then cut.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandboxrun_protocol::Capture;

fn writes() -> impl Strategy<Value = Vec<Vec<u8>>> {
    vec(vec(any::<u8>(), 0..30), 0..10)
}

fn start_and_end(whole: &[u8], limit: usize) -> Vec<u8> {
    if whole.len() <= limit {
        return whole.into();
    }
    [&whole[..limit.div_ceil(2)], &whole[whole.len() - limit / 2..]].concat()
}

fn kept(capture: &Capture) -> Vec<u8> {
    [capture.head(), &capture.tail()].concat()
}

fn copy(from: &Capture, to: &mut Capture, mut offset: u64, max_bytes: usize) {
    while let Some((at, bytes)) = from.read_from(offset, max_bytes) {
        to.write_at(at, &bytes);
        offset = at + bytes.len() as u64;
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_capture_keeps_the_start_and_the_end_and_flags_any_cut(writes in writes(), limit in 0..120_usize) {
        let mut capture = Capture::new(limit);
        for bytes in &writes {
            capture.push(bytes);
        }
        let whole = writes.concat();
        prop_assert_eq!(kept(&capture), start_and_end(&whole, limit));
        prop_assert_eq!(capture.total(), whole.len() as u64);
        prop_assert_eq!(capture.is_cut(), whole.len() > limit);
    }

    #[test]
    fn a_copy_ends_up_equal_whatever_it_missed_or_heard_twice(
        steps in vec((vec(any::<u8>(), 0..30), proptest::option::of(0..20_u64)), 0..10),
        limit in 0..120_usize,
        max_bytes in 1..20_usize,
    ) {
        let mut source = Capture::new(limit);
        let mut replica = Capture::new(limit);
        for (bytes, replayed) in steps {
            source.push(&bytes);
            if let Some(replayed) = replayed {
                let offset = replica.total().saturating_sub(replayed);
                copy(&source, &mut replica, offset, max_bytes);
            }
        }
        let offset = replica.total();
        copy(&source, &mut replica, offset, max_bytes);
        prop_assert_eq!(kept(&replica), kept(&source));
        prop_assert_eq!(replica.total(), source.total());
    }

    #[test]
    fn forged_offsets_never_grow_a_capture_past_its_limit(
        forged in vec((prop_oneof![0..100_u64, u64::MAX - 50..=u64::MAX], vec(any::<u8>(), 0..60)), 0..10),
        limit in 0..40_usize,
    ) {
        let mut capture = Capture::new(limit);
        for (offset, bytes) in forged {
            capture.write_at(offset, &bytes);
            prop_assert!(kept(&capture).len() <= limit);
            prop_assert!(capture.read_from(offset, 8).is_none_or(|(at, _)| at >= offset));
        }
    }
}
