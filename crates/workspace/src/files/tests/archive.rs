//! What an archive keeps, and which archives are refused.

use proptest::prelude::*;

use super::fixture::{archive_of, file};
use crate::files::archive::{ArchivedFile, END, Member, each_member};
use crate::files::{Change, FileError, PushParams};
use crate::snapshot::{Entry, Kind};
use crate::testing::TestWorkspace;

async fn push(archive: Vec<u8>) -> Result<(), FileError> {
    TestWorkspace::default().change(Change::Push(PushParams::default()), archive).await
}

#[tokio::test]
async fn an_archive_that_leaves_its_folder_or_ends_early_is_refused() {
    let whole = archive_of(vec![("a", file(600))]);
    push(whole.clone()).await.unwrap();

    let cases = [
        (archive_of(vec![("../a", file(1))]), "leads out of its folder"),
        (archive_of(vec![("a", Kind::Symlink(b"/tmp".into())), ("a/b", file(1))]), "lies under a link"),
        (archive_of(vec![("a", Kind::File(ArchivedFile::HardLink(b"absent".into())))]), "a hard link to nothing"),
        (archive_of(vec![(&"a".repeat(300_000), file(1))]), "headers are too large"),
        (whole[..whole.len() - END.len()].to_vec(), "it ends early"),
        (whole[..whole.len() - END.len() - 600].to_vec(), "unexpected end of file"),
    ];
    for (archive, cause) in cases {
        let refusal = push(archive).await.unwrap_err();
        assert!(matches!(&refusal, FileError::Invalid(message) if message.contains(cause)), "{cause}: {refusal}");
    }
}

proptest! {
    #![proptest_config(sandboxrun_fixtures::seeded())]

    #[test]
    fn a_members_name_and_time_survive_an_archive(
        name in "[a-z\u{e9} =\n]{1,200}",
        modified in (-9_i64..1 << 34, 0..1_000_000_000_u32),
    ) {
        let member = Member { path: name.into(), entry: Entry { mode: 0o640, modified, kind: Kind::Folder } };
        let archive = [&member.header()[..], &END].concat();

        let mut read = Vec::new();
        each_member(&archive[..], |member, _| {
            read.push(member);
            Ok(())
        }).unwrap();
        prop_assert_eq!(read, [member]);
    }
}
