//! Plays a forged snapshot against the parser of its manifest.
#![no_main]

use sandboxrun_workspace::snapshot::path::{self, RootFolders};
use sandboxrun_workspace::snapshot::{Cutter, Page, Survey};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folders = RootFolders::default();
    let Ok(page) = Page::parse(bytes, |_, _| Ok(())) else { return };
    if Survey::new(folders.clone(), true).add(&page).is_err() {
        return;
    }
    for (name, entry) in page.items() {
        assert!(path::root_of(name).is_some() && !name.split(|byte| *byte == b'/').any(|step| step == b".."));
        let is_folder = |above| page.get(above).is_some_and(|(_, entry)| entry.is_folder());
        assert!(folders.ancestors(name).all(is_folder), "nothing lies under a link");
        assert_eq!(entry.symlink_target(), entry.decode().symlink_target());
    }

    let mut cutter = Cutter::default();
    let mut cut: Vec<_> = page.items().flat_map(|item| cutter.push(item)).collect();
    cut.extend(cutter.take_rest());
    let again: Vec<_> = cut.iter().map(|page| Page::parse(page.bytes(), |_, _| Ok(())).unwrap()).collect();
    assert!(again.iter().flat_map(Page::items).eq(page.items()));
});
