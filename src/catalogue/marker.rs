//! Whether an environment marker, such as `sys_platform == 'win32'`, holds on a catalogue's platform.

use anyhow::Context;
use pep508_rs::{MarkerEnvironment, MarkerEnvironmentBuilder, MarkerTree};

use super::platform::Platform;

/// These markers describe the node's kernel, which a catalogue does not know.
const UNKNOWN: [&str; 2] = ["platform_release", "platform_version"];

pub fn holds(marker: &str, platform: &Platform) -> anyhow::Result<bool> {
    let mut can_judge = !UNKNOWN.iter().any(|name| marker.contains(name));
    let tree = MarkerTree::parse_reporter(marker, &mut |_, _| can_judge = false).ok();
    let tree = tree.filter(|_| can_judge).with_context(|| {
        format!("its marker {marker:?} cannot be judged; narrow [tool.uv] environments to Linux and lock again")
    })?;
    // uv writes markers on extras only for extras that conflict, and the catalogue follows none of the project's.
    Ok(tree.evaluate(&environment(platform)?, &[]))
}

fn environment(platform: &Platform) -> anyhow::Result<MarkerEnvironment> {
    // Patch release 0 is assumed, because that is the one for which packages ask for the most backports.
    let python = format!("3.{}", platform.python);
    let full = format!("{python}.0");

    Ok(MarkerEnvironment::try_from(MarkerEnvironmentBuilder {
        implementation_name: "cpython",
        implementation_version: &full,
        os_name: "posix",
        platform_machine: &platform.arch,
        platform_python_implementation: "CPython",
        platform_release: "",
        platform_system: "Linux",
        platform_version: "",
        python_full_version: &full,
        python_version: &python,
        sys_platform: "linux",
    })?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn judge(marker: &str) -> Option<bool> {
        holds(marker, &Platform { python: 13, arch: "x86_64".into(), glibc: 41 }).ok()
    }

    #[test]
    fn a_marker_is_judged_or_refused_but_never_guessed() {
        for (marker, expected) in [
            ("python_full_version < '3.9'", Some(false)),
            ("python_full_version == '3.13.*'", Some(true)),
            ("python_full_version != '3.13.*'", Some(false)),
            ("python_full_version >= '3.13' and platform_python_implementation != 'PyPy'", Some(true)),
            ("(os_name == 'nt' and platform_machine == 'x86_64') or sys_platform == 'win32'", Some(false)),
            ("sys_platform == 'win32' or 'linux' in sys_platform", Some(true)),
            ("platform_release >= '6'", None),
            ("os_name == 'nt' and (os_name == 'nt' or os_name == 'posix')", Some(false)),
            ("", None),
        ] {
            assert_eq!(judge(marker), expected, "{marker}");
        }
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn versions_compare_as_numbers_and_no_text_panics(minor in 0..30_u32, text in r"(\(|\)|'| or | and | == |os_name|é){0,9}") {
            prop_assert_eq!(judge(&format!("python_full_version >= '3.{minor}'")), Some(minor <= 13));
            prop_assert_eq!(judge(&format!("{text} or nonsense")), None);
        }
    }
}
