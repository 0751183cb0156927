//! The prompts that change the settings at the machine's screen.

use std::fmt::Display;
use std::io::BufRead;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc::{Receiver, channel};
use tokio::time::timeout;
use troika_agent::terminal::print_sanitized;
use troika_api::Mode;

use crate::configure::apply;
use crate::layout::{MachineLayout, systemctl};
use crate::settings::MachineSettings;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Keyboard(Receiver<String>);

impl Keyboard {
    pub fn watch() -> std::io::Result<Self> {
        let (sender, lines) = channel(1);
        std::thread::Builder::new().spawn(move || {
            let lines = std::io::stdin().lock().split(b'\n').map_while(Result::ok);
            let decode = |line| {
                let text = String::from_utf8(line);
                text.inspect_err(|_| {
                    print_sanitized("That line is not valid UTF-8. Type it again.")
                })
                .ok()
            };
            lines.filter_map(decode).try_for_each(|line| sender.blocking_send(line.trim().into()))
        })?;
        Ok(Self(lines))
    }

    pub async fn line_within(&mut self, time_limit: Duration) -> Result<Option<String>> {
        let typed = timeout(time_limit, self.0.recv()).await.ok();
        typed.map(|line| line.context("the terminal has closed")).transpose()
    }

    async fn prompt(&mut self, question: &str) -> Result<String> {
        print_sanitized(question);
        self.line_within(ANSWER_TIMEOUT).await?.context("there was no answer in five minutes")
    }

    /// Repeats the question until the answer parses. `none` is the word that clears the value.
    async fn ask_for_list<T: FromStr + Display>(
        &mut self,
        (name, example, none): (&str, &str, &str),
        current: Vec<T>,
    ) -> Result<Vec<T>> {
        let words: Vec<String> = current.iter().map(T::to_string).collect();
        let now = if words.is_empty() { none.to_owned() } else { words.join(" ") };
        loop {
            let typed =
                self.prompt(&format!("{name}, such as {example}, or {none} [{now}]:")).await?;
            let words = typed.split([' ', ',']).filter(|word| !word.is_empty());
            match words.map(str::parse).collect() {
                _ if typed.is_empty() => return Ok(current),
                _ if typed.eq_ignore_ascii_case(none) => return Ok(Vec::new()),
                Ok(values) => return Ok(values),
                Err(_) => print_sanitized(&format!("That is not valid. An example is {example}.")),
            }
        }
    }

    async fn ask<T: FromStr + Display>(
        &mut self,
        question: (&str, &str, &str),
        current: Option<T>,
    ) -> Result<Option<T>> {
        let mut values = self.ask_for_list(question, Vec::from_iter(current)).await?;
        ensure!(values.len() <= 1, "only one value is allowed");
        Ok(values.pop())
    }
}

pub async fn change_settings(layout: &MachineLayout, keyboard: &mut Keyboard) -> Result<()> {
    let old = MachineSettings::load(layout).unwrap_or_default();
    let mut new = old.clone();
    print_sanitized("Press Enter to keep the value in brackets.");
    let network = &mut new.network;
    network.address = keyboard.ask(("Address", "192.0.2.10/24", "dhcp"), network.address).await?;
    network.gateway = match network.address {
        Some(_) => keyboard.ask(("Gateway", "192.0.2.1", "none"), network.gateway).await?,
        None => None,
    };
    let question = ("Name servers", "192.0.2.53", "default");
    network.name_servers = keyboard.ask_for_list(question, network.name_servers.clone()).await?;
    let question = ("Time servers", "ntp.example", "default");
    new.time_servers = keyboard.ask_for_list(question, new.time_servers).await?;
    if layout.image()?.mode == Mode::Sgx {
        let question = ("PCCS", "https://pccs.example:8081", "none");
        new.troika.pccs = keyboard.ask(question, new.troika.pccs).await?;
    }
    new.validate()?;
    let consent = keyboard.prompt("Use these settings? [y/N]").await?.to_lowercase();
    ensure!(["y", "yes"].contains(&&*consent), "the settings stay as they were");

    new.save(layout)?;
    apply(layout, &new)?;
    systemctl(&["restart", "systemd-networkd"])?;
    // An enclave reads the name servers when it starts.
    if new.troika != old.troika || new.network.name_servers != old.network.name_servers {
        systemctl(&["restart", "--no-block", "troika-node"])?;
    }
    print_sanitized("They are in force.");
    Ok(())
}
