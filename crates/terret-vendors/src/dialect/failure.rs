//! Sorts a vendor's complaint into a kind that a program can act on.

use terret_protocol::ErrorKind;

const PHRASES: [(ErrorKind, &[&str]); 3] = [
    (
        ErrorKind::Billing,
        &["credit balance", "insufficient_quota", "insufficient credit", "payment required", "usage limit"],
    ),
    (
        ErrorKind::Auth,
        &[
            "unauthorized",
            "unauthenticated",
            "not logged in",
            "authentication",
            "api key",
            "api-key",
            "_api_key",
            "missing environment variable",
        ],
    ),
    (ErrorKind::RateLimit, &["rate limit", "rate_limit", "too many requests"]),
];

/// By the HTTP status, given or quoted, or else by wording. `None` if neither tells.
pub fn classify(status: Option<u64>, message: &str) -> Option<ErrorKind> {
    let message = message.to_lowercase();
    let worded = PHRASES.iter().find(|(_, phrases)| phrases.iter().any(|phrase| message.contains(phrase)));
    let worded = worded.map(|(kind, _)| *kind);
    let words: Vec<&str> =
        message.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let quoted = words.windows(2).filter(|pair| ["status", "error", "http"].contains(&pair[0]));
    let quoted = quoted.filter_map(|pair| pair[1].parse().ok());
    let by_status = status.into_iter().chain(quoted).find(|status| (400..600).contains(status));
    // Providers report an empty account as 400 or 429.
    worded.filter(|kind| *kind == ErrorKind::Billing).or(by_status.map(ErrorKind::from_http_status)).or(worded)
}

pub(super) fn model_failure(status: Option<u64>, message: String) -> super::TurnEnd {
    super::TurnEnd::failed(classify(status, &message).unwrap_or(ErrorKind::Model), message)
}
