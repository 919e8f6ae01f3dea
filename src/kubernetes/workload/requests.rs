//! What one pod of a workload requests.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::Deserialize;
use serde_json::Value;

use super::{pod, scale};
use crate::kubernetes::client::{Cluster, call};
use crate::model::{Name, Resources, WorkloadRef};

/// Reads what one pod requests. A workload that cannot be read, or has no template in the usual
/// place, requests nothing.
pub async fn read(cluster: &Cluster, namespace: &Name, workload: &WorkloadRef) -> Resources {
    let object = async {
        call(scale::api(cluster, namespace, workload).await.ok()?.get(&workload.name)).await.ok()
    };
    of_template(&object.await.map(|it| it.data).unwrap_or_default())
}

pub fn of_template(workload: &Value) -> Resources {
    let spec = PodSpec::deserialize(&workload["spec"]["template"]["spec"]).unwrap_or_default();
    let sum = |name| {
        pod::long_running_containers(&spec)
            .filter_map(|it| request(it, name))
            .fold(0.0, |sum, it| sum + it)
    };
    Resources { pods: 1.0, cpu_cores: sum("cpu"), memory_bytes: sum("memory") }
}

/// A container's request for one resource. A limit with no request is also the request.
fn request(container: &Container, name: &str) -> Option<f64> {
    let resources = container.resources.as_ref()?;
    let mut stated = [&resources.requests, &resources.limits].into_iter().flatten();
    // The API server writes fractions in thousandths.
    let Quantity(text) = stated.find_map(|it| it.get(name))?;
    let (number, divisor) = text.strip_suffix('m').map_or((&**text, 1.0), |it| (it, 1000.0));
    Some(parse_size::parse_size(number).ok()? as f64 / divisor)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_adds_up_the_containers_that_keep_running() {
        let container = |resources| json!({"name": "a", "resources": resources});
        let mut sidecar = container(json!({"limits": {"cpu": "1", "memory": "1e6"}}));
        sidecar["restartPolicy"] = json!("Always");
        let spec = json!({
            "containers": [
                container(json!({"requests": {"cpu": "250m", "memory": "1Gi"}, "limits": {"cpu": "4"}})),
                container(json!({"requests": {"memory": "2M"}})),
            ],
            "initContainers": [container(json!({"requests": {"cpu": "8"}})), sidecar],
        });
        let expected = Resources { pods: 1.0, cpu_cores: 1.25, memory_bytes: 1_076_741_824.0 };
        assert_eq!(of_template(&json!({"spec": {"template": {"spec": spec}}})), expected);
    }
}
