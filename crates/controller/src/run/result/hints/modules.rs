//! The hint for a missing module, which names what in the policy has it.

use sandboxrun_api::PolicySpec;
use sandboxrun_api::packages::normal_name;

/// The first two are followed by the module's name.
const SIGNS: [&str; 7] = [
    "No module named '",
    "Cannot find module '",
    "No module named",
    "ERR_MODULE_NOT_FOUND",
    "No matching distribution found",
    "Missing optional dependency",
    "externally-managed-environment",
];
/// Well-known modules whose package has another name.
const PACKAGES: [(&str, &str); 10] = [
    ("bs4", "beautifulsoup4"),
    ("cv2", "opencv-python-headless"),
    ("dateutil", "python-dateutil"),
    ("docx", "python-docx"),
    ("mpl-toolkits", "matplotlib"),
    ("pil", "pillow"),
    ("pptx", "python-pptx"),
    ("skimage", "scikit-image"),
    ("sklearn", "scikit-learn"),
    ("yaml", "pyyaml"),
];
const UNKNOWN: &str = "A module is missing, and code cannot install one. Name it in spec.packages if the policy's catalogue \
                       has it, or choose a runtime that has it.";

pub fn hint(said: &str, runtime: &str, policy: Option<&PolicySpec>) -> Option<String> {
    let (_, rest) = SIGNS.iter().find_map(|sign| said.rsplit_once(sign))?;
    let module = normal_name(rest.split(['\'', '.']).next().unwrap_or_default());
    Some(policy.and_then(|policy| source(&module, runtime, policy)).unwrap_or_else(|| UNKNOWN.to_owned()))
}

fn source(module: &str, runtime: &str, policy: &PolicySpec) -> Option<String> {
    // An entry of `installed` may go on with a version.
    let has_it = |entry: &str| {
        let name = normal_name(entry.split([' ', '=', '@', '>', '<', '~', '[']).next().unwrap_or_default());
        name == module || PACKAGES.contains(&(module, &name))
    };
    let own = policy.runtime(runtime)?;
    let alike = policy.runtimes.iter().filter(|other| other.name != runtime && other.extension == own.extension);
    let in_runtime = alike.into_iter().find(|other| other.installed.iter().any(|entry| has_it(entry))).map(|other| {
        format!(
            "A module is missing here, and the runtime {0} has it. Run the code again with runtime {0}.",
            other.name
        )
    });
    in_runtime.or_else(|| {
        let mut catalogue = policy.packages.iter().flat_map(|packages| &packages.catalogue);
        let entry = catalogue.find(|entry| entry.is_for(own) && has_it(&entry.name))?;
        Some(format!("A module is missing, and the policy's catalogue has it. Add {} to spec.packages.", entry.name))
    })
}
