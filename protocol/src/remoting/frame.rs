//! One request or response, in either of Remoting's two header encodings.
//!
//! A frame is its length (4 bytes), the header's encoding (1) and length (3), the header, and the
//! body.

use std::borrow::Cow;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::codes::response;
use super::{FieldError, Fields, Header, Malformed, take_bytes, take_text};
use crate::limits;

/// The RocketMQ release that we say we are, 5.3.3, as its place in the list of releases.
pub const VERSION: i16 = 479;

/// A request or a response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// How the header is written.
    pub encoding: Encoding,
    /// Whether it asks or answers.
    pub kind: Kind,
    /// One of the [`codes`](super::codes).
    pub code: i16,
    /// The request's number, which its response repeats.
    pub opaque: i32,
    /// The sender's language.
    pub language: Language,
    /// The sender's release.
    pub version: i16,
    /// Text for people: why a request failed.
    pub remark: Option<String>,
    /// The fields that a [`Header`] reads.
    pub fields: Fields,
    /// The body, often empty.
    pub body: Bytes,
}

/// How a header is written. Every client reads JSON; C++ reads nothing else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    /// JSON.
    #[default]
    Json,
    /// RocketMQ's own binary form.
    Binary,
}

/// Whether a frame asks or answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A request that expects a response.
    Request = 0,
    /// A response.
    Response = 1,
    /// A request that must not be answered.
    OneWay = 2,
}

impl Kind {
    fn from_flag(flag: i32) -> Self {
        match (flag & 1, flag & 2) {
            (0, 0) => Self::Request,
            (0, _) => Self::OneWay,
            _ => Self::Response,
        }
    }
}

/// The language that a client is written in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Language(u8);

impl Language {
    /// What brokers say, since every client knows it.
    pub const JAVA: Self = Self(0);
    /// What Apache's Go client says.
    pub const GO: Self = Self(9);
    /// What our client says.
    pub const RUST: Self = Self(12);
    /// JavaScript on Node.
    pub const NODE: Self = Self(13);
    const OTHER: Self = Self(7);
    const NAMES: [&str; 14] = [
        "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO",
        "PHP", "OMS", "RUST", "NODE_JS",
    ];

    /// The language that RocketMQ calls `name`.
    pub fn named(name: &str) -> Self {
        let index = Self::NAMES.iter().position(|&known| known == name);
        index.map_or(Self::OTHER, |index| Self(index as u8))
    }

    /// RocketMQ's name for it.
    pub fn name(self) -> &'static str {
        Self::NAMES.get(usize::from(self.0)).copied().unwrap_or("OTHER")
    }
}

impl Serialize for Language {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Language {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::Name::deserialize(deserializer).map(|name| Self::named(&name))
    }
}

/// Bytes that are no frame. Nothing after them can be trusted, so the connection must close.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    /// The frame claims a length that no frame has.
    #[error("a frame of {0} bytes is outside the range of 4 to {limit}", limit = limits::FRAME_BYTES)]
    Length(usize),
    /// The JSON header cannot be read.
    #[error("a frame's JSON header cannot be read: {0}")]
    Json(#[from] serde_json::Error),
    /// The frame's binary parts cannot be read.
    #[error("a frame cannot be read: {0}")]
    Malformed(#[from] Malformed),
}

#[derive(Serialize, Deserialize)]
struct JsonHeader<'a> {
    code: i16,
    #[serde(default, rename = "extFields", skip_serializing_if = "has_no_fields")]
    fields: Cow<'a, Fields>,
    #[serde(default)]
    flag: i32,
    #[serde(default)]
    language: Language,
    #[serde(default)]
    opaque: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    remark: Option<Cow<'a, str>>,
    #[serde(default)]
    version: i16,
}

fn has_no_fields(fields: &Fields) -> bool {
    fields.is_empty()
}

impl Frame {
    fn new(kind: Kind, code: i16, fields: Fields) -> Self {
        Self {
            encoding: Encoding::Json,
            kind,
            code,
            opaque: 0,
            language: Language::JAVA,
            version: VERSION,
            remark: None,
            fields,
            body: Bytes::new(),
        }
    }

    /// A request. Whoever sends it sets `opaque`.
    pub fn request(code: i16, header: &impl Header) -> Self {
        Self::new(Kind::Request, code, header.to_fields())
    }

    /// A request that must not be answered.
    pub fn one_way(code: i16, header: &impl Header) -> Self {
        Self::new(Kind::OneWay, code, header.to_fields())
    }

    /// A response. Whoever sends it sets `opaque` and `encoding` to the request's.
    pub fn response(code: i16, header: &impl Header) -> Self {
        Self::new(Kind::Response, code, header.to_fields())
    }

    /// A successful response.
    pub fn success(header: &impl Header) -> Self {
        Self::response(response::SUCCESS, header)
    }

    /// A response that says why the request failed.
    pub fn failure(code: i16, why: impl ToString) -> Self {
        Self { remark: Some(why.to_string()), ..Self::response(code, &()) }
    }

    /// This frame with a body.
    #[must_use]
    pub fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// This frame with a JSON body.
    #[must_use]
    pub fn with_json(self, body: &impl Serialize) -> Self {
        self.with_body(serde_json::to_vec(body).expect("wire bodies have only text keys"))
    }

    /// The fields in their typed form.
    pub fn header<H: Header>(&self) -> Result<H, FieldError> {
        H::from_fields(&self.fields)
    }

    /// The body, read as JSON.
    pub fn json<'a, Body: Deserialize<'a>>(&'a self) -> serde_json::Result<Body> {
        serde_json::from_slice(&self.body)
    }

    /// Takes the first frame out of `input`, if all of it is there. The body is not copied.
    pub fn decode(input: &mut BytesMut) -> Result<Option<Self>, FrameError> {
        let Some(&length) = input.first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes(length) as usize;
        if !(4..=limits::FRAME_BYTES).contains(&length) {
            return Err(FrameError::Length(length));
        }
        if input.len() < 4 + length {
            return Ok(None);
        }
        input.advance(4);
        let mut rest = input.split_to(length).freeze();
        let (encoding, header_length) = (rest.get_u8(), rest.get_uint(3) as usize);
        let header = take_bytes(&mut rest, header_length)?;
        let frame = match encoding {
            0 => Self::decode_json(&header)?,
            1 => Self::decode_binary(header)?,
            _ => return Err(Malformed::Unknown("header encoding").into()),
        };
        Ok(Some(frame.with_body(rest)))
    }

    fn decode_json(header: &[u8]) -> Result<Self, FrameError> {
        // Checking the whole header as UTF-8 at once is cheaper than letting the parser check each string.
        let header = std::str::from_utf8(header).map_err(|_| Malformed::NotUtf8)?;
        let JsonHeader { code, fields, flag, language, opaque, remark, version } =
            serde_json::from_str(header)?;
        let remark = remark.filter(|remark| !remark.is_empty()).map(Cow::into_owned);
        let frame = Self::new(Kind::from_flag(flag), code, fields.into_owned());
        Ok(Self { opaque, language, version, remark, ..frame })
    }

    fn decode_binary(mut header: Bytes) -> Result<Self, Malformed> {
        let code = header.try_get_i16()?;
        let language = Language(header.try_get_u8()?);
        let version = header.try_get_i16()?;
        let opaque = header.try_get_i32()?;
        let kind = Kind::from_flag(header.try_get_i32()?);
        let length = header.try_get_u32()? as usize;
        let remark = Some(take_text::<String>(&mut header, length)?).filter(|_| length > 0);
        let length = header.try_get_u32()? as usize;
        let mut pairs = take_bytes(&mut header, length)?;
        let mut fields = Fields::new();
        while pairs.has_remaining() {
            let length = pairs.try_get_u16()?.into();
            let name: crate::Name = take_text(&mut pairs, length)?;
            let length = pairs.try_get_u32()? as usize;
            fields.push(&name, &take_text::<crate::Name>(&mut pairs, length)?);
        }
        let frame = Self::new(kind, code, fields);
        Ok(Self { encoding: Encoding::Binary, opaque, language, version, remark, ..frame })
    }

    /// Appends the frame to `output`.
    pub fn encode(&self, output: &mut Vec<u8>) {
        let start = output.len();
        output.put_u64(0);
        match self.encoding {
            Encoding::Json => self.encode_json(output),
            Encoding::Binary => self.encode_binary(output),
        }
        let header_length = output.len() - start - 8;
        let mut prefix = &mut output[start..];
        prefix.put_u32((4 + header_length + self.body.len()) as u32);
        prefix.put_u8(self.encoding as u8);
        prefix.put_uint(header_length as u64, 3);
        output.extend_from_slice(&self.body);
    }

    fn encode_json(&self, output: &mut Vec<u8>) {
        let header = JsonHeader {
            code: self.code,
            fields: Cow::Borrowed(&self.fields),
            flag: self.kind as i32,
            language: self.language,
            opaque: self.opaque,
            remark: self.remark.as_deref().map(Cow::Borrowed),
            version: self.version,
        };
        serde_json::to_writer(output, &header).expect("writing text to memory cannot fail");
    }

    fn encode_binary(&self, output: &mut Vec<u8>) {
        output.put_i16(self.code);
        output.put_u8(self.language.0);
        output.put_i16(self.version);
        output.put_i32(self.opaque);
        output.put_i32(self.kind as i32);
        let remark = self.remark.as_deref().unwrap_or_default();
        output.put_u32(remark.len() as u32);
        output.put_slice(remark.as_bytes());
        let pairs = self.fields.iter().map(|(name, value)| 6 + name.len() + value.len());
        output.put_u32(pairs.sum::<usize>() as u32);
        for (name, value) in self.fields.iter() {
            output.put_u16(name.len() as u16);
            output.put_slice(name.as_bytes());
            output.put_u32(value.len() as u32);
            output.put_slice(value.as_bytes());
        }
    }
}
