//! Gets tokens for the account that may only read nodes' stats, and checks that it has that right.
//!
//! Kubelets' certificates are often self-signed and so are not verified. A token that is shown to
//! one must therefore be good for nothing else.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use tokio::sync::Mutex;

use crate::clock;
use crate::control::Unreadable;
use crate::kubernetes::client::{ApiError, Cluster, call, creating};
use crate::model::{Backoff, Moment, Name};

const LIFETIME: Duration = Duration::from_secs(3600);
/// Spaces the renewals while the API server or a kubelet keeps refusing.
const BACKOFF: Backoff = Backoff::millis(2_000, 300_000);

/// Names a ServiceAccount whose only right is `get` on `nodes/stats`.
#[derive(Clone, Debug)]
pub struct StatsAccount {
    pub namespace: Name,
    pub name: Name,
}

impl fmt::Display for StatsAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ServiceAccount {}/{}", self.namespace, self.name)
    }
}

/// The account's current token. It is renewed only when somebody asks.
pub struct Credentials {
    cluster: Arc<Cluster>,
    pub account: StatsAccount,
    was_refused: AtomicBool,
    /// Locked during a renewal, so that all who ask share it.
    state: Mutex<State>,
}

struct State {
    token: Result<Token, Unreadable>,
    /// How many renewals have followed each other closely.
    renewals: u32,
    next_renewal: Moment,
}

#[derive(Clone)]
struct Token {
    secret: Arc<str>,
    renew_at: Moment,
    expires_at: Moment,
}

impl Credentials {
    pub fn new(cluster: Arc<Cluster>, account: StatsAccount) -> Self {
        let state = State { token: Err(no_answer()), renewals: 0, next_renewal: Moment::START };
        Self { cluster, account, was_refused: false.into(), state: state.into() }
    }

    /// Whether the account has its right. A yes holds until a kubelet refuses.
    pub async fn check(&self) -> Result<(), Unreadable> {
        self.renew_if(|_| false).await.map(drop)
    }

    pub async fn token(&self) -> Result<Arc<str>, Unreadable> {
        let token = self.renew_if(|token| token.renew_at <= clock::now()).await?;
        if clock::now() < token.expires_at { Ok(token.secret) } else { Err(no_answer()) }
    }

    /// Notes that a kubelet has refused the token, so that the API server is asked again.
    pub fn record_refusal(&self) {
        self.was_refused.store(true, SeqCst);
    }

    async fn renew_if(&self, is_old: impl Fn(&Token) -> bool) -> Result<Token, Unreadable> {
        let mut state = self.state.lock().await;
        let is_due = self.was_refused.load(SeqCst) || state.token.as_ref().map_or(true, is_old);
        if is_due && state.next_renewal <= clock::now() {
            match self.renew().await {
                Ok(answer) => {
                    state.token = answer;
                    self.was_refused.store(false, SeqCst);
                }
                // An outage says nothing about the right, so the last answer stands.
                Err(error) => tracing::warn!("cannot get a token for {}: {error}", self.account),
            }
            let now = clock::now();
            let follows_closely = now < state.next_renewal + BACKOFF.ceiling;
            state.renewals = if follows_closely { state.renewals.saturating_add(1) } else { 1 };
            state.next_renewal = now + BACKOFF.after(state.renewals);
        }
        state.token.clone()
    }

    /// Gets a new token. The outer error means that the API server has said neither yes nor no.
    async fn renew(&self) -> Result<Result<Token, Unreadable>, ApiError> {
        let account = &self.account;
        let refusal = match self.request_token().await {
            Ok(token) if self.may_read_stats(&token).await? => return Ok(Ok(token)),
            Ok(_) => format!("{account} may not read nodes' stats; grant it get on nodes/stats"),
            Err(error) if error.code() == Some(403) => format!(
                "wakegate may not get tokens for {account}; grant it create on serviceaccounts/token for that name"
            ),
            Err(error) if error.code() == Some(404) => {
                format!("{account} does not exist; create it, or correct --stats-account")
            }
            Err(error) => return Err(error),
        };
        Ok(Err(Unreadable(refusal)))
    }

    async fn request_token(&self) -> Result<Token, ApiError> {
        let expiration_seconds = Some(LIFETIME.as_secs() as i64);
        let spec = TokenRequestSpec { expiration_seconds, ..TokenRequestSpec::default() };
        let request = TokenRequest { spec, ..TokenRequest::default() };
        let api = self.cluster.api::<ServiceAccount>(Some(&self.account.namespace));
        let asked_at = clock::now();
        let granted =
            call(api.create_token_request(&self.account.name, &creating(), &request)).await?;
        // The API server may grant less.
        let seconds = granted.spec.expiration_seconds.and_then(|it| it.try_into().ok());
        let lifetime = seconds.map_or(LIFETIME, Duration::from_secs);
        let missing = || ApiError::Undecodable("the answer holds no token".to_owned());
        Ok(Token {
            secret: granted.status.ok_or_else(missing)?.token.into(),
            renew_at: asked_at + lifetime / 4 * 3,
            expires_at: asked_at + lifetime,
        })
    }

    async fn may_read_stats(&self, token: &Token) -> Result<bool, ApiError> {
        let resource_attributes = Some(ResourceAttributes {
            verb: Some("get".to_owned()),
            resource: Some("nodes".to_owned()),
            subresource: Some("stats".to_owned()),
            ..ResourceAttributes::default()
        });
        let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
        let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
        let api = Api::all(self.cluster.client_with_token(&token.secret)?);
        match call(api.create(&creating(), &review)).await {
            Ok(review) => Ok(review.status.is_some_and(|it| it.allowed)),
            // Where an account may not ask about itself, only a kubelet can tell.
            Err(error) if matches!(error.code(), Some(401 | 403)) => Ok(true),
            Err(error) => Err(error),
        }
    }
}

fn no_answer() -> Unreadable {
    Unreadable("the API server has given no token for the kubelets; wakegate's log says why".into())
}
