use std::net::{SocketAddr, TcpStream};

use serde_json::{Value, json};
use tungstenite::WebSocket;

use super::{Browser, PATIENCE, Wire, eventually};

/// A tab in Chromium, driven over the DevTools protocol.
pub struct Page {
    socket: WebSocket<TcpStream>,
    last_id: u64,
    /// Uncaught exceptions, and what the browser blocked.
    pub complaints: Vec<String>,
    _browser: Browser,
}

impl Page {
    pub fn open(url: &str) -> Self {
        let (browser, mut tab) = (Browser::open("about:blank"), None);
        let address = SocketAddr::from(([127, 0, 0, 1], browser.devtools_port()));
        eventually("a tab opens", || {
            let targets = Wire::to(address).get("/json/list").json();
            tab = targets.as_array().unwrap().iter().find(|target| target["type"] == "page").cloned();
            tab.is_some()
        });
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let endpoint = format!("ws://{address}/devtools/page/{}", tab.unwrap()["id"].as_str().unwrap());
        let socket = tungstenite::client(endpoint, stream).unwrap().0;
        let mut page = Self { socket, last_id: 0, complaints: Vec::new(), _browser: browser };
        for method in ["Runtime.enable", "Log.enable"] {
            page.send(method, json!({}));
        }
        page.send("Page.navigate", json!({"url": url}));
        page.await_true("location.href != 'about:blank' && document.readyState == 'complete'");
        page
    }

    pub fn send(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        self.socket.send(json!({"id": self.last_id, "method": method, "params": params}).to_string().into()).unwrap();
        loop {
            let message: Value = serde_json::from_slice(&self.socket.read().unwrap().into_data()).unwrap();
            if message["id"] == self.last_id {
                return message["result"].clone();
            }
            if message["method"] == "Runtime.exceptionThrown" || message["params"]["entry"]["source"] == "security" {
                self.complaints.push(message["params"].to_string());
            }
        }
    }

    /// Null if it throws.
    pub fn run(&mut self, script: &str) -> Value {
        let params = json!({"expression": script, "awaitPromise": true, "returnByValue": true});
        self.send("Runtime.evaluate", params)["result"]["value"].clone()
    }

    #[track_caller]
    pub fn await_true(&mut self, script: &str) {
        eventually(script, || self.run(script) == true);
    }

    /// `member` is such as `.click()`.
    #[track_caller]
    pub fn on(&mut self, selector: &str, member: &str) -> Value {
        let element = format!("document.querySelector({})", json!(selector));
        self.await_true(&format!("{element}.checkVisibility()"));
        self.run(&format!("{element}{member}"))
    }

    #[track_caller]
    pub fn await_text(&mut self, selector: &str, text: &str) {
        self.await_true(&format!("document.querySelector({}).innerText.includes({})", json!(selector), json!(text)));
    }

    #[track_caller]
    pub fn fill(&mut self, selector: &str, text: &str) {
        self.on(selector, ".focus()");
        self.on(selector, ".select()");
        self.send("Input.insertText", json!({"text": text}));
    }

    pub fn press_enter(&mut self) {
        let key = json!({"type": "keyDown", "key": "Enter", "windowsVirtualKeyCode": 13, "text": "\r"});
        self.send("Input.dispatchKeyEvent", key);
    }

    /// With the left button, at a share of the element's width.
    pub fn mouse(&mut self, kind: &str, selector: &str, share: f64) {
        let area = self.on(selector, ".getBoundingClientRect().toJSON()");
        let [x, y, width, height] = ["x", "y", "width", "height"].map(|name| area[name].as_f64().unwrap());
        let (x, y) = (x + share * width, y + height / 2.0);
        self.send("Input.dispatchMouseEvent", json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1}));
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the browser's complaints: {:?}", self.complaints);
        } else {
            assert!(self.complaints.is_empty(), "{:?}", self.complaints);
        }
    }
}
