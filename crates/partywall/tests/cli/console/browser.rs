//! Headless Chromium, which can reach nothing but this machine.

use std::path::Path;
use std::process::Command;

use fantoccini::actions::{InputSource, KeyAction, KeyActions};
use fantoccini::key::Key;
use fantoccini::wd::TimeoutConfiguration;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Api, PATIENCE, Process, eventually, text};

pub(super) struct Browser {
    pub(super) client: Client,
    /// For Chromium's own commands, which WebDriver lacks.
    session: Api,
    _driver: Process,
    _folder: TempDir,
}

impl Browser {
    pub(super) async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", folder.path()).env("HOME", folder.path());
        let driver = Process::spawn(&mut command);
        let port: u16 = eventually("chromedriver starts", async || {
            driver.stdout().split("successfully on port ").nth(1)?.split_once('.')?.0.parse().ok()
        })
        .await;
        let options = json!({
            "goog:loggingPrefs": {"browser": "ALL"},
            "goog:chromeOptions": {"args": [
                "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--hide-scrollbars",
                "--no-proxy-server", "--window-size=1280,800",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
            ]},
        });
        let url = format!("http://127.0.0.1:{port}");
        let client = ClientBuilder::new(HttpConnector::new())
            .capabilities(options.as_object().unwrap().clone())
            .connect(&url)
            .await
            .unwrap();
        let timeouts = TimeoutConfiguration::new(Some(PATIENCE), Some(PATIENCE), None);
        client.update_timeouts(timeouts).await.unwrap();
        let id = client.session_id().await.unwrap().unwrap();
        let session = Api::new(&format!("{url}/session/{id}"));
        Self { client, session, _driver: driver, _folder: folder }
    }

    pub(super) async fn open(&self, url: &str) {
        self.client.goto(url).await.unwrap();
    }

    /// Runs the body of a function in the page.
    pub(super) async fn run(&self, script: &str) -> Value {
        self.client.execute(script, Vec::new()).await.unwrap()
    }

    /// Waits until the page shows these words, and gives all of its text.
    pub(super) async fn shows(&self, words: &str) -> String {
        eventually(&format!("the page shows {words:?}"), async || {
            let shown = self.client.execute("return document.body.innerText", Vec::new()).await;
            Some(shown.ok()?.as_str()?.to_owned()).filter(|shown| shown.contains(words))
        })
        .await
    }

    pub(super) async fn click(&self, label: &str) {
        let path =
            format!("//*[self::a or self::button][starts-with(normalize-space(), '{label}')]");
        self.client.find(Locator::XPath(&path)).await.unwrap().click().await.unwrap();
    }

    /// Presses each key, wherever the focus is.
    pub(super) async fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|value| [KeyAction::Down { value }, KeyAction::Up { value }]);
        let actions = strokes.fold(KeyActions::new("keyboard".into()), KeyActions::then);
        self.client.perform_actions(actions).await.unwrap();
    }

    /// The text of the focused control, or of its label.
    pub(super) async fn focus(&self) -> String {
        text(
            &self
                .run("const it = document.activeElement; return (it.labels?.[0] ?? it).innerText")
                .await,
        )
    }

    /// Presses Tab until the focus is on the control whose text starts so.
    pub(super) async fn tab_to(&self, label: &str) {
        for _ in 0..60 {
            self.press(&Key::Tab).await;
            if self.focus().await.starts_with(label) {
                let ring = "return getComputedStyle(document.activeElement).outlineStyle";
                return assert_eq!(self.run(ring).await, "solid", "{label} shows its focus");
            }
        }
        panic!("the keyboard does not reach {label}");
    }

    async fn command(&self, name: &str, parameters: Value) -> Value {
        let command = json!({"cmd": name, "params": parameters});
        self.session.post("/goog/cdp/execute", command).await.expect(200)["value"].take()
    }

    /// `scheme` is `light` or `dark`.
    pub(super) async fn look(&self, (width, height): (u64, u64), scheme: &str) {
        let screen =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.command("Emulation.setDeviceMetricsOverride", screen).await;
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.command("Emulation.setEmulatedMedia", media).await;
    }

    pub(super) async fn photograph(&self, file: &Path) {
        std::fs::write(file, self.client.screenshot().await.unwrap()).unwrap();
    }

    /// What the browser has logged since it was last asked: scripts' errors, and what the security policy blocked.
    pub(super) async fn complaints(&self) -> Vec<String> {
        let log = self.session.post("/se/log", json!({"type": "browser"})).await.expect(200);
        let entries = log["value"].as_array().unwrap().iter();
        // A page's own status of 401 or 404 is logged too.
        let is_fault = |entry: &&Value| entry["level"] == "SEVERE" && entry["source"] != "network";
        entries.filter(is_fault).map(|entry| text(&entry["message"])).collect()
    }
}
