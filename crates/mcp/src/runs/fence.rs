//! Takes off the Markdown fence that models often put around code.

/// Gives the language and the code, if the text is one Markdown code block and nothing else.
pub fn unfenced(text: &str) -> Option<(&str, &str)> {
    let (first, rest) = text.trim().split_once('\n')?;
    let language = first.trim_start_matches('`');
    let fence = Some(&first[..first.len() - language.len()]).filter(|fence| fence.len() >= 3)?;
    let code = rest.strip_suffix(fence)?;
    code.lines().all(|line| line.trim_end() != fence).then_some((language.trim(), code))
}

/// Gives the code inside the fence, or the whole text if it has none.
pub fn code_in(text: &str) -> &str {
    unfenced(text).map_or(text, |(_, code)| code)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_fence_around_all_of_the_text_is_taken_off() {
        assert_eq!(unfenced("\n````py\r\na\n```\nb\r\n````\r\n"), Some(("py", "a\n```\nb\r\n")));
        for other in ["print(1)", "`date`\n`date`", "Run:\n```\n1\n```", "```\n1\n```\nand\n```\n2\n```"] {
            assert_eq!(unfenced(other), None, "{other}");
        }
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn fenced_code_comes_out_as_it_went_in(code in "([^`]*\n)?") {
            let fenced = format!("```python\n{code}```");
            prop_assert_eq!(unfenced(&fenced), Some(("python", &*code)));
        }
    }
}
