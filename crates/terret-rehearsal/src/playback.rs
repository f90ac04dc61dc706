//! Where each conversation stands in the script.

use std::collections::HashMap;

use crate::{request::Request, script::Steps};

pub(crate) struct Playback {
    /// The main conversation, then each sub-agent in the order of its start.
    conversations: Vec<Conversation>,
    /// The conversation that made each delegating call, by the call's id.
    delegators: HashMap<String, usize>,
}

struct Conversation {
    prompt: String,
    steps: Steps,
    position: u64,
}

/// One call's place in the script.
pub(crate) struct Cue {
    conversation: usize,
    pub steps: Steps,
    pub position: u64,
}

const MAIN: usize = 0;

impl Playback {
    pub fn new(steps: Steps, position: u64) -> Playback {
        let main = Conversation { prompt: String::new(), steps, position };
        Playback { conversations: vec![main], delegators: HashMap::new() }
    }

    pub fn main_position(&self) -> u64 {
        self.conversations[MAIN].position
    }

    /// Moves the request's conversation on by one call.
    pub fn advance(&mut self, request: &Request) -> Cue {
        let index = self.conversation_of(request);
        let conversation = &mut self.conversations[index];
        let position = conversation.position;
        conversation.position = position.saturating_add(1);
        Cue { conversation: index, steps: conversation.steps.clone(), position }
    }

    /// Expects the sub-agent that the call `call_id` starts.
    pub fn delegate(&mut self, cue: &Cue, call_id: &str, prompt: &str, steps: &Steps) {
        self.delegators.insert(call_id.to_owned(), cue.conversation);
        self.conversations.push(Conversation { prompt: prompt.trim().to_owned(), steps: steps.clone(), position: 0 });
    }

    fn conversation_of(&self, request: &Request) -> usize {
        // The ids come first, because a parent's own prompt may contain its sub-agent's.
        let delegator = request.call_ids().find_map(|id| self.delegators.get(id).copied());
        let prompted = || {
            let opening: Vec<_> = request.user_messages().next()?.collect();
            self.conversations.iter().rposition(|known| opening.iter().any(|text| text.contains(&known.prompt)))
        };
        delegator.or_else(prompted).unwrap_or(MAIN)
    }
}
