use muster_model::printable;
use serde::Serialize;

/// What the subject does.
#[derive(Clone, Copy, Serialize)]
#[serde(into = "&str")]
pub enum State {
    Goes,
    Stays,
    Waits,
    IsToLeaveItsNode,
    HasNoNode,
    HasNode,
    Grows,
    BuysNothingNow,
    CannotBuy,
    CannotGrow,
    NeedsAttention,
    IsLeftAlone,
}

impl From<State> for &str {
    fn from(state: State) -> Self {
        match state {
            State::Goes => "goes",
            State::Stays => "stays",
            State::Waits => "waits",
            State::IsToLeaveItsNode => "is to leave its node",
            State::HasNoNode => "has no node",
            State::HasNode => "has a node",
            State::Grows => "grows",
            State::BuysNothingNow => "buys nothing now",
            State::CannotBuy => "cannot buy",
            State::CannotGrow => "cannot grow",
            State::NeedsAttention => "needs attention",
            State::IsLeftAlone => "is left alone",
        }
    }
}

/// Serialises as `muster why -o json` prints it.
#[derive(Serialize)]
pub struct Answer {
    /// As in pod/default/web-0.
    pub subject: String,
    pub state: State,
    pub reason: String,
    pub detail: String,
    pub evidence: Vec<String>,
    /// What would change it.
    pub remedy: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl Answer {
    pub fn new(state: State, reason: impl ToString, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            subject: String::new(),
            state,
            reason: reason.to_string(),
            detail: detail.into(),
            evidence: Vec::new(),
            remedy: remedy.into(),
            warning: None,
        }
    }

    pub fn about(self, subject: String, evidence: Vec<String>) -> Self {
        Self { subject, evidence, ..self }
    }

    pub fn render(&self) -> String {
        let Self { subject, state, reason, detail, remedy, .. } = self;
        let state: &str = (*state).into();
        let mut lines = Vec::from_iter(self.warning.iter().map(|warning| format!("warning: {warning}")));
        lines.extend([format!("{subject} {state}: {reason}"), format!("  {detail}"), String::new(), "Evidence".into()]);
        lines.extend(self.evidence.iter().map(|fact| format!("  {fact}")));
        lines.extend([String::new(), "What would change it".into(), format!("  {remedy}")]);
        lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
    }
}
