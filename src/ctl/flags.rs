//! The `ctl` commands and their flags.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand, ValueEnum};

use crate::kubernetes::crd::Kind;
use crate::kubernetes::{Access, InstallName};
use crate::model::{HostPattern, Name, Timeout, WorkloadRef};

pub const DEFAULT_ENVIRONMENT: &str = "default";

#[derive(Subcommand)]
pub enum Command {
    /// Let a Service, or a whole namespace, scale to zero: print the objects for that, or apply them
    #[command(after_help = "Examples:\n  wakegate enable shop --in-place > shop-wakegate.yaml\n  \
        wakegate enable shop --in-place -n team-a --idle-after 1h --apply\n  \
        wakegate enable --all -n pr-123 --apply\n  \
        wakegate enable shop --apply\n  \
        wakegate enable shop --no-front --host shop.example.com\n  \
        wakegate enable shop --announce > patch.yaml")]
    Enable(EnableFlags),
    /// Show each Activation's and Environment's state, pods, requests, savings and path
    #[command(after_help = "Examples:\n  wakegate status -A\n  wakegate status shop --watch\n  \
        wakegate status -o json")]
    Status(StatusFlags),
    /// Say why a service or an Environment does not wake, or does not sleep
    #[command(after_help = "Example:\n  wakegate explain shop -n team-a")]
    Explain(ExplainFlags),
    /// Wake a service or an Environment, lifting any pause, and wait until it serves
    #[command(after_help = "Examples:\n  wakegate wake shop\n  wakegate wake model --timeout 30m")]
    Wake(WakeFlags),
    /// Put a service or an Environment to sleep once its open requests have finished
    #[command(after_help = "Examples:\n  wakegate sleep shop\n  wakegate sleep shop --pause\n  \
        wakegate sleep shop --force --dry-run")]
    Sleep(SleepFlags),
}

/// kubectl's flags. They read no variables, so that they mean what they do to kubectl.
#[derive(Args, Clone)]
#[command(next_help_heading = "Cluster")]
struct KubectlFlags {
    /// The namespace [default: that of the context]
    #[arg(long, short)]
    namespace: Option<Name>,

    /// The kubeconfig's context to use [default: its current one]
    #[arg(long)]
    context: Option<String>,

    /// The kubeconfig to use [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

#[derive(Args)]
pub struct EnableFlags {
    /// The Service that callers use today; with --all, a name for the Environment
    #[arg(required = false, required_unless_present = "all")]
    #[arg(default_value_if("all", "true", DEFAULT_ENVIRONMENT))]
    pub service: Name,

    /// Make an Environment, with which the whole namespace sleeps and wakes as one
    #[arg(long, conflicts_with_all = ["workload", "hosts", "no_front", "announce"])]
    pub all: bool,

    /// Leave the Service its selector, and add only an Activation; a front gets its selector back
    #[arg(long, conflicts_with_all = ["hosts", "no_front"])]
    pub in_place: bool,

    /// Change the cluster, in an order that loses no request
    #[arg(long)]
    pub apply: bool,

    /// How long without a request before it sleeps [default: 15m, and with --all 30m]
    #[arg(long, value_name = "DURATION")]
    pub idle_after: Option<Timeout>,

    /// The workload to scale [default: the Deployment or StatefulSet that the Service selects]
    #[arg(long, value_name = "[APIVERSION/]KIND/NAME", value_parser = workload)]
    pub workload: Option<WorkloadRef>,

    /// Also serve this name on wakegate's shared port; can be repeated
    #[arg(long = "host", value_name = "HOST")]
    pub hosts: Vec<HostPattern>,

    /// Leave the Service as it is, and serve only the hosts
    #[arg(long, requires = "hosts")]
    pub no_front: bool,

    /// The class of the install that is to serve it [default: default]
    #[arg(long, value_name = "NAME")]
    pub class: Option<Name>,

    #[command(flatten)]
    pub announce: AnnounceFlags,

    #[command(flatten)]
    cluster: KubectlFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Announcing")]
pub struct AnnounceFlags {
    /// Print, in place of the objects, a patch with which the workload's pods announce themselves
    #[arg(long, conflicts_with_all = ["apply", "in_place", "idle_after", "hosts", "no_front", "class"])]
    pub announce: bool,

    /// Where the app's own image holds wakegate-init, which saves an init container
    #[arg(long, value_name = "PATH", requires = "announce", value_parser = NonEmptyStringValueParser::new())]
    pub init_path: Option<String>,

    /// The image to copy wakegate-init from [default: the install's]
    #[arg(long, value_name = "IMAGE", requires = "announce", conflicts_with = "init_path")]
    pub init_image: Option<String>,

    /// The install to announce to [default: the Activation's, or wakegate/wakegate]
    #[arg(long, value_name = "NAMESPACE/NAME", requires = "announce")]
    pub install: Option<InstallName>,

    /// The image's entry point, if the container does not state its command
    #[arg(last = true, requires = "announce")]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct StatusFlags {
    /// Only this Activation, or this Environment with its members
    pub name: Option<SubjectName>,

    /// List every namespace
    #[arg(long, short = 'A', conflicts_with = "name")]
    pub all_namespaces: bool,

    /// Go on, and print a row whenever it changes
    #[arg(long, short)]
    pub watch: bool,

    /// How to print it; with --watch, json is one object on each line
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    pub output: Format,

    #[command(flatten)]
    cluster: KubectlFlags,
}

#[derive(Args)]
pub struct ExplainFlags {
    /// The Activation or Environment; environment/NAME if both have that name
    pub name: SubjectName,

    /// How long to wait for wakegate's own view
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    pub timeout: Timeout,

    #[command(flatten)]
    cluster: KubectlFlags,
}

#[derive(Args)]
pub struct WakeFlags {
    /// The Activation or Environment; environment/NAME if both have that name
    pub name: SubjectName,

    /// How long to wait for a pod to serve
    #[arg(long, value_name = "DURATION", default_value = "15m")]
    pub timeout: Timeout,

    /// Ask, and do not wait
    #[arg(long, conflicts_with = "timeout")]
    pub no_wait: bool,

    #[command(flatten)]
    cluster: KubectlFlags,
}

#[derive(Args)]
pub struct SleepFlags {
    /// The Activation or Environment; environment/NAME if both have that name
    pub name: SubjectName,

    /// Keep it asleep until `wakegate wake`; requests get 503
    #[arg(long)]
    pub pause: bool,

    /// Pause it and kill its pods now, with no drain and no grace period
    #[arg(long, conflicts_with_all = ["timeout", "no_wait"])]
    pub force: bool,

    /// With --force: say what would be done, and change nothing
    #[arg(long, requires = "force", conflicts_with_all = ["timeout", "no_wait"])]
    pub dry_run: bool,

    /// With --force: accept that two pods of a StatefulSet may share an identity and a volume
    #[arg(long, requires = "force")]
    pub allow_statefulset: bool,

    /// How long to wait for the count to be zero
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    pub timeout: Timeout,

    /// Ask, and do not wait
    #[arg(long, conflicts_with = "timeout")]
    pub no_wait: bool,

    #[command(flatten)]
    cluster: KubectlFlags,
}

/// `NAME`, or `KIND/NAME` as kubectl takes it.
#[derive(Clone)]
pub struct SubjectName {
    pub kind: Option<Kind>,
    pub name: Name,
}

impl FromStr for SubjectName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').map_or((None, text), |(kind, it)| (Some(kind), it));
        let kind = kind.map(|it| match it.to_lowercase().trim_end_matches(".wakegate.dev") {
            "activation" | "activations" => Ok(Kind::Activation),
            "env" | "environment" | "environments" => Ok(Kind::Environment),
            _ => Err("write NAME, activation/NAME or environment/NAME".to_owned()),
        });
        Ok(Self { kind: kind.transpose()?, name: name.parse().map_err(|bad| format!("{bad}"))? })
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

impl Command {
    /// The cluster and namespace that the flags select.
    pub fn access(&self) -> Access {
        let (Self::Enable(EnableFlags { cluster, .. })
        | Self::Status(StatusFlags { cluster, .. })
        | Self::Explain(ExplainFlags { cluster, .. })
        | Self::Wake(WakeFlags { cluster, .. })
        | Self::Sleep(SleepFlags { cluster, .. })) = self;
        let KubectlFlags { namespace, context, kubeconfig } = cluster.clone();
        Access { namespace, kubeconfig, context }
    }
}

/// Moves the command ahead of any kubectl flags, which kubectl also takes before the command.
pub fn command_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let mut index = 1;
    while let Some(argument) = arguments.get(index).and_then(|it| it.to_str()) {
        let flags = ["-n", "--namespace", "--context", "--kubeconfig"];
        match flags.iter().find_map(|flag| argument.strip_prefix(flag)) {
            Some(attached) => index += if attached.is_empty() { 2 } else { 1 },
            None => {
                arguments[1..=index].rotate_right(1);
                break;
            }
        }
    }
    arguments
}

pub fn workload(text: &str) -> Result<WorkloadRef, String> {
    let usage = "write it like Deployment/shop or argoproj.io/v1alpha1/Rollout/shop";
    let (rest, name) = text.rsplit_once('/').ok_or(usage)?;
    let (api_version, kind) = rest.rsplit_once('/').unwrap_or(("apps/v1", rest));
    let built_in = ["Deployment", "StatefulSet", "ReplicaSet"];
    let kind = built_in.into_iter().find(|it| it.eq_ignore_ascii_case(kind)).unwrap_or(kind);
    if kind.is_empty() || api_version.splitn(2, '/').any(|part| part.parse::<Name>().is_err()) {
        return Err(usage.to_owned());
    }
    let name = name.parse().map_err(|bad| format!("{bad}"))?;
    Ok(WorkloadRef { api_version: api_version.into(), kind: kind.into(), name })
}
