//! Plays a forged snapshot against the parser of its manifest.
#![no_main]

use sandboxrun_workspace::snapshot::{Manifest, path};

libfuzzer_sys::fuzz_target!(|page: &[u8]| {
    let mut manifest = Manifest::default();
    if manifest.parse_page(page).is_err() || manifest.check(true).is_err() {
        return;
    }
    for name in manifest.0.keys() {
        assert!(path::root_of(name).is_some() && !name.split(|byte| *byte == b'/').any(|step| step == b".."));
        assert!(path::ancestors(name).all(|above| manifest.0[above].is_folder()), "nothing lies under a link");
    }
    let mut again = Manifest::default();
    manifest.pages().try_for_each(|page| again.parse_page(&page)).unwrap();
    assert_eq!(again, manifest);
});
