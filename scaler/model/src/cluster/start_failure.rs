//! Why the kubelet cannot start one of a pod's containers.

use k8s_openapi::api::core::v1::Pod;

/// The kubelet tries again for ever, and a Job counts neither as a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartFailure {
    Image,
    Config,
}

impl StartFailure {
    pub fn of(pod: &Pod) -> Option<Self> {
        let status = pod.status.as_ref()?;
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let mut reasons = containers.filter_map(|it| it.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
        reasons.find_map(|reason| match reason {
            "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => Some(Self::Image),
            "CreateContainerConfigError" => Some(Self::Config),
            _ => None,
        })
    }

    pub fn explain(self) -> &'static str {
        match self {
            Self::Image => "its image cannot be pulled",
            Self::Config => "a container has a CreateContainerConfigError, as when a Secret is missing",
        }
    }
}
