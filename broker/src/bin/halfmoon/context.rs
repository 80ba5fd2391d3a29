//! `halfmoon context`, and how every command finds out where its broker is and who to be there.
//!
//! A context's secret goes to that context's addresses and nowhere else. No flag takes a secret,
//! since other users of a machine can read a process's arguments.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use halfmoon_client::{Credentials, Tls};
use halfmoon_protocol::Name;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::examples;
use crate::secure::Secure;
use crate::terminal::Column::Text;
use crate::terminal::{Paint, Plain, Table, read_secret, remark, say, say_json};

const DEFAULT_API: &str = "127.0.0.1:9877";
const DEFAULT_SERVER: &str = "127.0.0.1:9876";

/// Save a broker's addresses and your credentials under a name
#[derive(clap::Subcommand)]
pub enum Command {
    /// Save a context. The first becomes the current one, which commands use unless told otherwise
    #[command(after_help = examples(&[
        ("halfmoon context add local --user admin", "for this machine; it asks for the secret"),
        (
            "halfmoon context add prod --api mq:9877 --server mq:9876 --user alice --tls-ca ca.pem",
            "for another",
        ),
    ]))]
    Add {
        /// What to call it
        name: String,
        /// The broker's HTTP API
        #[arg(long, env = "HALFMOON_API", value_name = "HOST:PORT", default_value = DEFAULT_API)]
        api: String,
        /// Its name server
        #[arg(long, env = "HALFMOON_SERVER", value_name = "HOST:PORT")]
        #[arg(default_value = DEFAULT_SERVER)]
        server: String,
        /// The user to sign in as, whose secret is read from standard input
        #[arg(long)]
        user: Option<Name>,
        #[command(flatten)]
        secure: Secure,
    },
    /// List the contexts, without their secrets
    #[command(after_help = examples(&[("halfmoon context list", "the current one has a star")]))]
    List {
        /// Print JSON, for scripts
        #[arg(long)]
        json: bool,
    },
    /// Make a context the current one
    #[command(after_help = examples(&[("halfmoon context use prod", "until you choose another")]))]
    Use {
        /// The context's name
        name: String,
    },
    /// Forget a context, with its secret
    #[command(after_help = examples(&[("halfmoon context remove prod", "the user itself stays")]))]
    Remove {
        /// The context's name
        name: String,
    },
}

#[derive(Default, Serialize, Deserialize)]
struct Contexts {
    current: Option<String>,
    contexts: BTreeMap<String, Context>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Context {
    api: String,
    server: String,
    credentials: Option<Credentials>,
    #[serde(flatten)]
    secure: Secure,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Add { name, api, server, user, secure } => {
                let credentials =
                    user.map(|user| anyhow::Ok(Credentials { secret: read_secret(&user)?, user }));
                let (credentials, secure) = (credentials.transpose()?, secure.for_later()?);
                let [api, server] = [api, server].map(|address| address.trim().to_owned());
                Contexts::edit(|all| all.add(&name, Context { api, server, credentials, secure }))?;
                say(format!("Saved context {}.", Plain(&name).strong()))
            }
            Self::List { json } => Contexts::load()?.list(json),
            Self::Use { name } => {
                Contexts::edit(|all| all.named(&name).map(|_| all.current = Some(name.clone())))?;
                say(format!("Commands now use context {}.", Plain(&name).strong()))
            }
            Self::Remove { name } => {
                Contexts::edit(|all| {
                    all.current.take_if(|current| *current == name);
                    all.named(&name).map(|_| _ = all.contexts.remove(&name))
                })?;
                say(format!("Removed context {}.", Plain(&name).strong()))
            }
        }
    }
}

impl Contexts {
    fn path() -> Option<PathBuf> {
        let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let folder =
            variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
        Some(folder?.join("halfmoon/contexts.json"))
    }

    fn load() -> Result<Self> {
        let Some(path) = Self::path() else { return Ok(Self::default()) };
        let shown = path.display();
        match fs::read(&path) {
            // The parser's own message may quote a secret.
            Ok(json) => serde_json::from_slice(&json).map_err(|error| {
                anyhow!(
                    "{shown}:{}: this is no list of contexts; correct or delete it",
                    error.line()
                )
            }),
            // A service's HOME is often somebody else's, or no directory at all.
            Err(_) if !path.exists() => Ok(Self::default()),
            Err(error) => bail!("cannot read {shown}: {error}; check its permissions"),
        }
    }

    fn edit(change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let path = Self::path().ok_or_else(|| anyhow!("contexts have no place; set HOME"))?;
        let mut all = Self::load()?;
        change(&mut all)?;
        let save = || -> io::Result<()> {
            let folder = path.parent().expect("it was joined to a folder");
            fs::create_dir_all(folder)?;
            // Only its owner can read such a file, and it replaces the old one in one step.
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(file, "{:#}", json!(all))?;
            file.as_file().sync_all()?;
            Ok(file.persist(&path).map(drop)?)
        };
        save().map_err(|why| anyhow!("cannot write {}: {why}; check its folder", path.display()))
    }

    fn named(&self, name: &str) -> Result<Context> {
        let found = self.contexts.get(name).cloned();
        found.ok_or_else(|| anyhow!("there is no context {name}; see `halfmoon context list`"))
    }

    fn add(&mut self, name: &str, context: Context) -> Result<()> {
        ensure!(
            !self.contexts.contains_key(name),
            "there is a context {name} already; choose another name, or remove that one first"
        );
        if self.contexts.is_empty() {
            self.current = Some(name.into());
        }
        self.contexts.insert(name.into(), context);
        Ok(())
    }

    fn list(&self, as_json: bool) -> Result<()> {
        let mut table = Table::new(&["CONTEXT", "API", "SERVER", "USER", "TLS"].map(Text));
        let mut rows = Vec::new();
        for (name, Context { api, server, credentials, secure }) in &self.contexts {
            let current = self.current.as_ref() == Some(name);
            let user = credentials.as_ref().map(|it| it.user.as_str());
            let tls = *secure != Secure::default() || api.starts_with("https://");
            let marked = format!("{name}{}", if current { " *" } else { "" });
            table.row(&[&marked, api, server, &user.unwrap_or(""), &if tls { "yes" } else { "" }]);
            rows.push(json!({
                "name": name, "current": current, "api": api, "server": server, "user": user, "tls": tls
            }));
        }
        if rows.is_empty() && !as_json {
            remark("No contexts yet. To save one: halfmoon context add local --user admin");
        }
        if as_json { say_json(&rows) } else { table.print() }
    }
}

/// What every command that reaches a broker takes, besides an address.
#[derive(clap::Args)]
pub struct Reach {
    /// The saved addresses and credentials to use, instead of the current context's
    #[arg(long, global = true, env = "HALFMOON_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    #[command(flatten)]
    secure: Secure,
}

/// Where commands speak to a broker. Both Remoting ports serve the same, so a context has one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Port {
    Api,
    NameServer,
    Broker,
}

/// Where to connect, how, and as whom.
pub struct Target {
    pub address: String,
    pub tls: Option<Tls>,
    pub credentials: Option<Credentials>,
}

impl Reach {
    /// Flags and the environment come first, then the context. `given` is the address that they name.
    pub fn target(&self, port: Port, given: Option<&str>) -> Result<Target> {
        let given = given.map(str::trim);
        let address_in =
            |it: &Context| if port == Port::Api { &it.api } else { &it.server }.clone();
        let all = Contexts::load()?;
        let chosen = self.context.as_ref().filter(|name| !name.is_empty());
        let mut context =
            chosen.or(all.current.as_ref()).map(|name| all.named(name)).transpose()?;
        if let Some(given) = given
            && let Some(other) = context.take_if(|it| address_in(it) != given)
            && let Some(name) = chosen
        {
            bail!(
                "context {name} is for {}, but a flag or a variable names {given}; leave one out",
                address_in(&other)
            );
        }
        let default = match port {
            Port::Api => DEFAULT_API,
            Port::NameServer => DEFAULT_SERVER,
            Port::Broker => "127.0.0.1:10911",
        };
        let address = context.as_ref().map(address_in);
        let address = address.unwrap_or_else(|| given.unwrap_or(default).into());
        let (saved, saved_secure) =
            context.map(|it| (it.credentials, it.secure)).unwrap_or_default();
        let mut secure = self.secure.clone().or(saved_secure);
        secure.tls |= address.starts_with("https://");
        let credentials = credentials_in("HALFMOON_USER", "HALFMOON_SECRET")?.or(saved);
        Ok(Target { address, tls: secure.tls()?, credentials })
    }
}

/// The credentials that these two environment variables give, if they are set.
pub fn credentials_in(user_variable: &str, secret_variable: &str) -> Result<Option<Credentials>> {
    let value =
        |name| Some(std::env::var(name).ok()?.trim().to_owned()).filter(|it| !it.is_empty());
    match (value(user_variable), value(secret_variable)) {
        (Some(user), Some(secret)) => Ok(Some(Credentials::new(user, secret))),
        (None, None) => Ok(None),
        _ => {
            bail!("only one of {user_variable} and {secret_variable} is set; set both, or neither")
        }
    }
}
