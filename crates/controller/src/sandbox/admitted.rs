//! Compares the pod that admission let through with the one that was asked for.

use k8s_openapi::api::core::v1::Pod;
use sandboxrun_api::Quantity;
use serde_json::{Value, json};

/// Admission may change these without reaching into the sandbox. Registry rewriters change the image, and the
/// status records the digest that ran.
const MAY_CHANGE: [&str; 8] = [
    "affinity",
    "image",
    "imagePullPolicy",
    "imagePullSecrets",
    "tolerations",
    "requests",
    "activeDeadlineSeconds",
    "annotations",
];

/// No entry may be added to these lists. The second word is what a message calls an entry.
const LISTS: [(&str, &str); 9] = [
    ("containers", "container"),
    ("initContainers", "init container"),
    ("ephemeralContainers", "ephemeral container"),
    ("volumes", "volume"),
    ("resourceClaims", "device claim"),
    ("env", "variable"),
    ("envFrom", "source of variables"),
    ("volumeMounts", "mount"),
    ("volumeDevices", "device"),
];

/// The manifest never sets these fields, which would run something else in the pod or join it to something.
const FORBIDDEN: [&str; 9] = [
    "hostNetwork",
    "hostPID",
    "hostIPC",
    "shareProcessNamespace",
    "privileged",
    "lifecycle",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
];

/// Multus attaches a second interface, which no NetworkPolicy covers.
const SECOND_NETWORK: &str = "k8s.v1.cni.cncf.io/networks";

/// All that the pod gained or lost.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("at admission the pod {}; exempt the sandbox namespace from the webhook or policy that changes pods", .0.join(", "))]
pub struct Altered(Vec<String>);

/// The pods are compared as JSON, so that no field of the manifest can be left out.
pub fn compare(asked: &Pod, admitted: &Pod) -> Result<(), Altered> {
    let asked = json!(asked);
    let admitted = json!(admitted);

    let mut found = Vec::new();
    differences("metadata", &asked["metadata"], &admitted["metadata"], &mut found);
    differences("spec", &asked["spec"], &admitted["spec"], &mut found);
    if !admitted["metadata"]["annotations"][SECOND_NETWORK].is_null() {
        found.push(format!("gained the annotation {SECOND_NETWORK}"));
    }

    if found.is_empty() { Ok(()) } else { Err(Altered(found)) }
}

fn differences(path: &str, asked: &Value, admitted: &Value, found: &mut Vec<String>) {
    let Some(fields) = asked.as_object() else {
        if !same(asked, admitted) {
            found.push(format!("had its {path} changed"));
        }
        return;
    };

    for (list, noun) in LISTS {
        let asked = items(&asked[list]);
        let admitted = items(&admitted[list]);
        for item in admitted.iter().filter(|item| !asked.iter().any(|own| identity(own) == identity(item))) {
            found.push(format!("gained the {noun} {}", identity(item)));
        }
        for own in asked {
            let item = admitted.iter().find(|item| identity(own) == identity(item)).unwrap_or(&Value::Null);
            differences(&format!("{noun} {}", identity(own)), own, item, found);
        }
    }

    for field in FORBIDDEN.iter().filter(|field| !matches!(admitted[field], Value::Null | Value::Bool(false))) {
        found.push(format!("gained {path}.{field}"));
    }

    for (field, own) in fields {
        if !MAY_CHANGE.contains(&field.as_str()) && !LISTS.iter().any(|(list, _)| list == field) {
            differences(&format!("{path}.{field}"), own, &admitted[field], found);
        }
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn identity(item: &Value) -> &Value {
    let names = [&item["mountPath"], &item["name"], &item["secretRef"]["name"], &item["configMapRef"]["name"]];
    names.into_iter().find(|name| name.is_string()).unwrap_or(&Value::Null)
}

/// The API server respells quantities: `1000m` comes back as `1`.
fn same(asked: &Value, admitted: &Value) -> bool {
    let amount = |value: &Value| Some(value.as_str()?.parse::<Quantity>().ok()?.millis());
    asked == admitted || amount(asked).is_some_and(|asked| Some(asked) == amount(admitted))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked() -> Value {
        json!({
            "metadata": {"labels": {"role": "sandbox"}},
            "spec": {
                "runtimeClassName": "kata",
                "containers": [{
                    "name": "sandbox",
                    "image": "python",
                    "resources": {"limits": {"cpu": "1000m", "memory": "1073741824"}},
                    "securityContext": {"readOnlyRootFilesystem": true},
                    "volumeMounts": [{"name": "scratch", "mountPath": "/work"}],
                }],
                "volumes": [{"name": "scratch", "emptyDir": {"medium": "Memory"}}],
            },
        })
    }

    fn changed(change: impl Fn(&mut Value)) -> Result<(), Altered> {
        let mut admitted = asked();
        change(&mut admitted);
        compare(&serde_json::from_value(asked()).unwrap(), &serde_json::from_value(admitted).unwrap())
    }

    #[test]
    fn defaults_and_respelled_quantities_are_no_change() {
        let outcome = changed(|pod| {
            pod["spec"]["schedulerName"] = json!("default-scheduler");
            pod["spec"]["containers"][0]["image"] = json!("mirror/python");
            pod["spec"]["containers"][0]["resources"]["limits"] = json!({"cpu": "1", "memory": "1Gi"});
        });
        assert_eq!(outcome, Ok(()));
    }

    #[test]
    fn each_gain_or_loss_is_named() {
        let table = [
            ("/spec", "initContainers", json!([{"name": "mesh"}]), "gained the init container \"mesh\""),
            ("/spec", "ephemeralContainers", json!([{"name": "debug"}]), "gained the ephemeral container \"debug\""),
            ("/spec", "hostPID", json!(true), "gained spec.hostPID"),
            ("/spec", "runtimeClassName", json!(null), "spec.runtimeClassName changed"),
            ("/spec/volumes/0", "emptyDir", json!(null), "volume \"scratch\".emptyDir.medium changed"),
            ("/spec/containers/0", "env", json!([{"name": "KEY", "value": "x"}]), "gained the variable \"KEY\""),
            ("/spec/containers/0", "envFrom", json!([{"secretRef": {"name": "keys"}}]), "variables \"keys\""),
            ("/spec/containers/0", "volumeMounts", json!([{"name": "scratch", "mountPath": "/etc"}]), "mount \"/etc\""),
            ("/spec/containers/0", "lifecycle", json!({"postStart": {}}), ".lifecycle"),
            ("/spec/containers/0/resources/limits", "cpu", json!("2"), "limits.cpu changed"),
            ("/metadata/labels", "role", json!("control"), "labels.role changed"),
            ("/metadata", "annotations", json!({SECOND_NETWORK: "lan"}), SECOND_NETWORK),
        ];
        for (parent, field, value, named) in table {
            let error = changed(|pod| pod.pointer_mut(parent).unwrap()[field] = value.clone()).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
    }
}
