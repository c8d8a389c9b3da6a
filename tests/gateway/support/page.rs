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

    /// Picks an option of a `select`.
    pub fn choose(&mut self, selector: &str, value: &str) {
        self.on(selector, &format!(".value = {}", json!(value)));
        self.on(selector, ".dispatchEvent(new Event('input', {bubbles: true}))");
    }

    /// `key` is such as `Enter` or `ArrowLeft`.
    pub fn press(&mut self, key: &str) {
        let (code, text) = if key == "Enter" { (13, "\r") } else { (0, "") };
        let event = json!({"type": "keyDown", "key": key, "windowsVirtualKeyCode": code, "text": text});
        self.send("Input.dispatchKeyEvent", event);
    }

    /// Both clicks land on the same spot, whatever is there after the first.
    #[track_caller]
    pub fn double_click(&mut self, selector: &str) {
        let (x, y) = self.middle_of(selector);
        for (kind, count) in [("mousePressed", 1), ("mouseReleased", 1), ("mousePressed", 2), ("mouseReleased", 2)] {
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": count});
            self.send("Input.dispatchMouseEvent", event);
        }
    }

    pub fn use_phone(&mut self) {
        let screen = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true});
        self.send("Emulation.setDeviceMetricsOverride", screen);
        self.send("Emulation.setTouchEmulationEnabled", json!({"enabled": true}));
    }

    /// Puts a finger on the element, moves it down by each of `distances`, and lifts it. With none, that is a tap.
    #[track_caller]
    pub fn touch(&mut self, selector: &str, distances: &[f64]) {
        let (x, y) = self.middle_of(selector);
        let moves = distances.iter().map(|distance| ("touchMove", json!([{"x": x, "y": y + distance}])));
        for (kind, points) in
            [("touchStart", json!([{"x": x, "y": y}]))].into_iter().chain(moves).chain([("touchEnd", json!([]))])
        {
            self.send("Input.dispatchTouchEvent", json!({"type": kind, "touchPoints": points}));
        }
    }

    #[track_caller]
    fn middle_of(&mut self, selector: &str) -> (f64, f64) {
        self.on(selector, ".scrollIntoView({block: 'center'})");
        let area = self.on(selector, ".getBoundingClientRect().toJSON()");
        let [x, y, width, height] = ["x", "y", "width", "height"].map(|name| area[name].as_f64().unwrap());
        (x + width / 2.0, y + height / 2.0)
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
