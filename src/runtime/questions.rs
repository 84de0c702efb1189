//! Answers what a program has to know of its data before it can be planned: a size, or a bound.

use std::sync::{Arc, OnceLock};

use super::{Executable, Key, Request, Runtime};
use crate::bind::{self, Bound, Question};
use crate::error::Result;
use crate::graph::Graph;

/// A question, and its code once it has been asked.
pub struct Asked {
    question: Question,
    code: OnceLock<Arc<Executable>>,
}

impl Runtime {
    /// The graph of a call. One that has a question is refused, and the question is kept for [`Runtime::answering`].
    pub(super) fn bind(&self, key: &Key) -> Result<Graph> {
        let asked = match self.shared.questions.get(key) {
            Some(asked) => asked,
            None => match bind::bind_or_ask(&key.tree, &key.signature)? {
                Bound::Program(graph) => return Ok(graph),
                Bound::Question(question) => {
                    self.shared.questions.insert(key.clone(), Arc::new(Asked { question, code: OnceLock::new() }))
                }
            },
        };
        Err(asked.question.refusal.clone().into())
    }

    /// `attempt` on a request that has the answers to all its questions. Each of those takes a pass and a wait.
    pub fn answering<T>(&self, request: &mut Request<'_>, attempt: impl Fn(&Request<'_>) -> Result<T>) -> Result<T> {
        loop {
            let error = match attempt(request) {
                Err(error) => error,
                done => return done,
            };
            let Some(asked) = self.shared.questions.get(&request.key) else { return Err(error) };
            if self.driver.capture()?.is_some() {
                return Err(error);
            }
            let code = match asked.code.get() {
                Some(code) => code.clone(),
                None => self.executable_of(asked.question.graph.clone(), &request.key)?,
            };
            let outputs = self.run(asked.code.get_or_init(|| code), &request.given, &request.numbers, None)?;
            let mut answer = [0; 8];
            self.read(outputs[0].as_ref().map(|lease| (lease, 0, &mut answer[..])))?;
            request.key.signature.answers.push(i64::from_le_bytes(answer));
        }
    }
}
