//! Headless Chromium, driven over the DevTools protocol on a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use serde_json::{Value, json};

use crate::wait::patience;
use crate::{Sandbox, wait_until};

pub struct Browser {
    child: Child,
    commands: ChildStdin,
    messages: Receiver<Value>,
    session: Option<String>,
    last_id: u64,
    /// All that the browser has reported unasked.
    events: Vec<Value>,
}

impl Browser {
    /// The sandbox's network namespace keeps Chromium's own traffic from going anywhere.
    pub fn start(sandbox: &Sandbox) -> Self {
        let mut child = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args(["--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--no-first-run"])
            .args(["--disable-background-networking", "--remote-debugging-pipe", "--window-size=1280,900"])
            .arg(format!("--user-data-dir={}", sandbox.path("chromium").display()))
            .env("HOME", sandbox.dir())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("sh starts");
        let (commands, replies) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || {
            let mut parsed =
                replies.split(0).map_while(|message| serde_json::from_slice(&message.ok()?).ok());
            parsed.try_for_each(|message| sender.send(message))
        });
        let mut browser = Self { child, commands, messages, session: None, last_id: 0, events: Vec::new() };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached =
            browser.call("Target.attachToTarget", json!({"targetId": target["targetId"], "flatten": true}));
        browser.session = attached["sessionId"].as_str().map(String::from);
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": params});
        self.session.iter().for_each(|session| command["sessionId"] = json!(session));
        self.commands.write_all(format!("{command}\0").as_bytes()).expect("Chromium is running");
        loop {
            let mut message = self.messages.recv_timeout(patience()).expect("Chromium answers");
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
    }

    #[track_caller]
    pub fn eval(&mut self, script: &str) -> Value {
        let mut outcome = self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true}));
        assert!(outcome["exceptionDetails"].is_null(), "{script}: {outcome}");
        outcome["result"]["value"].take()
    }

    /// What a reader sees in the first element that `selector` finds.
    pub fn text(&mut self, selector: &str) -> String {
        let script = format!(
            "[document.querySelector({})].map((e) => e?.checkVisibility() ? e.innerText : '')[0]",
            json!(selector)
        );
        self.eval(&script).as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, selector: &str, text: &str) {
        wait_until(&format!("{text:?} in {selector}"), || self.text(selector).contains(text));
    }

    /// Presses the mouse at one fraction of an element's width, and lets go at another.
    #[track_caller]
    pub fn drag(&mut self, selector: &str, from: f64, to: f64) {
        let area = self.eval(&format!(
            "[document.querySelector({})].map((e) => (e.scrollIntoView({{block: 'center'}}), \
             e.getBoundingClientRect().toJSON()))[0]",
            json!(selector)
        ));
        let [x, y, width, height] = ["x", "y", "width", "height"].map(|key| area[key].as_f64().unwrap());
        for (kind, at) in
            [("mouseMoved", from), ("mousePressed", from), ("mouseMoved", to), ("mouseReleased", to)]
        {
            let (x, y) = (x + at * width, y + height / 2.0);
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.drag(selector, 0.5, 0.5);
    }

    #[track_caller]
    pub fn type_in(&mut self, selector: &str, text: &str) {
        self.click(selector);
        self.call("Input.insertText", json!({"text": text}));
    }

    /// The URLs that the page has asked for, apart from those that hold their own data.
    pub fn requests(&self) -> Vec<&str> {
        let requests = self.events.iter().filter(|event| event["method"] == "Network.requestWillBeSent");
        let urls = requests.filter_map(|event| event["params"]["request"]["url"].as_str());
        urls.filter(|url| !url.starts_with("data:")).collect()
    }

    /// Exceptions, dialogs, and what the Content-Security-Policy had to stop.
    pub fn complaints(&self) -> Vec<&Value> {
        let is_complaint = |event: &&Value| match event["method"].as_str() {
            Some("Runtime.exceptionThrown" | "Page.javascriptDialogOpening") => true,
            Some("Log.entryAdded") => event["params"]["entry"]["source"] != "network",
            _ => false,
        };
        self.events.iter().filter(is_complaint).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.commands.write_all(b"{\"id\":0,\"method\":\"Browser.close\"}\0").ok();
        // The pipe closes once it has stopped writing its profile.
        while self.messages.recv_timeout(patience()).is_ok() {}
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
