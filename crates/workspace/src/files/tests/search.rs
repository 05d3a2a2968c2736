//! What a search finds, and what it says of the rest.

use std::time::Duration;

use crate::files::search::search;
use crate::files::{Found, NoteReason, Query, SearchParams};
use crate::testing::TestWorkspace;

async fn made_by(script: &str) -> TestWorkspace {
    let mut workspace = TestWorkspace::default();
    workspace.run(script).await;
    workspace
}

fn params(pattern: &str) -> SearchParams {
    SearchParams { pattern: pattern.into(), ..SearchParams::default() }
}

fn lines(found: &Found) -> Vec<String> {
    found.matches.iter().map(|each| format!("{}:{}:{}", &each.path["/work/".len()..], each.line, each.text)).collect()
}

fn notes(found: &Found) -> Vec<String> {
    found.notes.iter().map(|note| format!("{:?} {} {}", note.reason, note.files, note.paths.join(" "))).collect()
}

#[tokio::test]
async fn a_log_of_9_mb_and_utf_16_are_searched_like_any_text() {
    let script = r"printf '%0999d\n' $(seq 9000) >big.log; echo 'the café' >>big.log
        printf '\xef\xbb\xbfthe café\r\n' >bom; printf 'a\r\nthe café' | iconv -f UTF-8 -t UTF-16 >utf16
        (printf '\xfe\xff'; printf '%065534d\nthe café\n' 0 | iconv -f UTF-8 -t UTF-16BE) >utf16be";
    let found = made_by(script).await.found(params("^the café$")).await;
    assert_eq!(lines(&found), ["big.log:9001:the café", "bom:1:the café", "utf16:2:the café", "utf16be:2:the café"]);
    assert_eq!((found.truncated, found.searched, notes(&found).len()), (false, 4, 0));
}

#[tokio::test]
async fn every_file_that_is_left_out_or_misread_is_noted() {
    let script = r"git init -q; printf 'deps\n*.log\n' >.gitignore; mkdir deps; echo word | tee deps/{a,b} run.log >.git/w
        printf 'word\0' >binary; head -c 3M /dev/zero >large; printf 'caf\xe9 word\n' >latin; ln -s latin link
        printf 'a\rword\r' >mac; printf '%09000d\0\nword\n' 0 >with-late-nul";
    let workspace = made_by(script).await;
    let found = workspace.found(params(r"word$")).await;
    assert_eq!(lines(&found), ["latin:1:caf\u{fffd} word", "mac:1:a\u{fffd}word", "with-late-nul:2:word"]);
    let expected = [
        "Ignored 3 /work/deps/a /work/run.log",
        "Link 1 /work/link",
        "Binary 2 /work/binary /work/large",
        "Undecodable 1 /work/latin",
        "UnsafeCharacters 1 /work/mac",
    ];
    assert_eq!(found.notes[0].reason, NoteReason::Git);
    assert_eq!(notes(&found)[1..], expected);

    // Each remedy that the notes name works.
    let in_logs = SearchParams { glob: Some("*.log".into()), gitignore: Some(false), ..params("word") };
    assert_eq!(lines(&workspace.found(in_logs).await), ["run.log:1:word"]);
    for path in ["run.log", ".git/w", "link"] {
        assert_eq!(
            workspace.found(SearchParams { path: path.into(), ..params("word") }).await.matches.len(),
            1,
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_search_that_is_cut_or_cannot_match_says_so() {
    let workspace = made_by("seq 200 >a; seq 300 >b; echo 1 >c").await;
    let found = workspace.found(params(r"\d")).await;
    assert_eq!((found.matches.len(), found.truncated, found.searched), (200, true, 1));
    assert_eq!(notes(&found), ["MatchLimit 2 /work/b /work/c"]);
    assert!(!workspace.found(SearchParams { path: "a".into(), ..params(r"\d") }).await.truncated);

    let no_file = workspace.found(SearchParams { glob: Some("*.py".into()), ..params("1") }).await;
    assert_eq!(notes(&no_file), ["GlobMatchesNothing 0 "]);
    assert_eq!(notes(&workspace.found(params(r"1\n2")).await), ["LineEndInPattern 0 "]);
    for (pattern, cause) in [("a(", "unclosed group"), (r"(\w{100}){100}", "too large")] {
        let refusal = workspace.files().query(Query::Search(params(pattern))).await.err().unwrap();
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn a_costly_pattern_in_a_line_of_8_mb_stops_within_the_line_and_names_what_is_left() {
    let workspace = made_by("printf 'GATTACAC%.0s' $(seq 1000) >part; cat $(yes part | head -1000) >genome").await;
    let view = workspace.files().view(None, "", true).await.unwrap();
    let found = search(&view, &params("A[ACGT]{2000}[^ACGT]"), Duration::from_millis(300)).await.unwrap();
    assert_eq!((found.truncated, found.searched), (true, 0));
    assert_eq!(notes(&found), ["TimeLimit 2 /work/genome /work/part"]);
}
