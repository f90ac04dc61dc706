//! The commands that reach a live run, whichever process owns it.

use terret::{Answer, Harness};

use crate::{
    args::{Listing, QuestionName},
    failure::{Failure, Outcome},
    render::{print_answer, print_json, printable, say, summary},
    run_args::read_stdin,
    status,
};

pub async fn cancel(harness: &Harness, name: &str) -> Result<(), Failure> {
    let run = harness.find(name).await?;
    run.cancel().await?;
    report_end(&run).await
}

pub async fn close(harness: &Harness, name: &str) -> Result<(), Failure> {
    let run = harness.find(name).await?;
    run.close().await?;
    report_end(&run).await
}

async fn report_end(run: &terret::Run) -> Result<(), Failure> {
    run.finished().await?;
    say(summary::headline(&run.summary()?));
    Ok(())
}

pub async fn answer(harness: &Harness, question: QuestionName, answer: Answer) -> Result<(), Failure> {
    Ok(harness.find(&question.run.run).await?.answer(question.approval.as_deref(), answer).await?)
}

pub async fn send(harness: &Harness, name: &str, text: String, no_wait: bool, format: Listing) -> Outcome {
    let run = harness.find(name).await?;
    let sent = run.send(if text == "-" { read_stdin("message")? } else { text }).await?;
    if no_wait {
        format.is_json().then(|| print_json(&sent)).transpose()?;
        return Ok(status::COMPLETED);
    }
    let turn = run.turn(sent).await?;
    if format.is_json() {
        print_json(&turn)?
    } else {
        print_answer(&turn.text)?
    }
    turn.error.iter().for_each(|error| say(format!("error: {}", printable(&error.message))));
    Ok(match turn.error {
        Some(error) => super::run::exit_status(Some(error.kind.finish_reason())),
        None if turn.interrupted => status::CANCELLED,
        None => status::COMPLETED,
    })
}
