use terret::{Config, Harness, Isolation, Request};
use terret_plugin_test::{InMemory, Lines};

#[tokio::test]
async fn a_foreign_dialect_runs_in_a_foreign_isolator() {
    let (home, isolator) = (tempfile::tempdir().unwrap(), InMemory::default());
    let config =
        Config::parse("[vendors.shouter]\nargv = ['nowhere', '{model}']\ndialect = 'lines'\ncapabilities = ['live']")
            .unwrap();
    let builder = Harness::builder().home(home.path()).config(config).environment([("PATH", "")]);
    let harness =
        builder.dialect("lines", |_| Ok(Box::new(Lines))).isolator("memory", isolator.clone()).open().unwrap();

    let isolation = Some(Isolation::Custom { name: "memory".into(), options: Default::default() });
    let request =
        Request { isolation, model: Some("m1".into()), conversation: true, ..Request::new("shouter", home.path(), "") };
    let run = harness.start(request).await.unwrap();
    assert_eq!(run.ask("hello").await.unwrap().text, "HELLO");
    assert_eq!(run.ask("again").await.unwrap().text, "AGAIN");
    run.close().await.unwrap();

    assert!(run.result().await.unwrap().completed());
    assert_eq!(*isolator.log.lock().unwrap(), ["enter", "nowhere m1", "sweep", "leave"]);
}
