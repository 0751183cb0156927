//! Encodes responses. A long response is encoded item by item while it is sent, so that it is never
//! in memory twice.

use std::iter::once;

use prost::encoding::{WireType, encode_key, encode_varint};
use troika_etcd_proto::response_op::Response;
use troika_etcd_proto::{
    AlarmResponse, AuthenticateResponse, CampaignResponse, DeleteResponse, Done, Event,
    HashResponse, KeyValue, LeaderResponse, LeaseResponse, LeasesResponse, LockResponse,
    MemberListResponse, PutResponse, RangeResponse, RangeStreamResponse, ResponseOp,
    StatusResponse, TimeToLiveResponse, TxnResponse, WatchResponse,
};

use super::framing::{EtcdMessage, Framing, PREFIX_BYTES};
use super::writer::SLICE_BYTES;

pub type EncodedChunks = Box<dyn Iterator<Item = Vec<u8>>>;

pub trait EtcdResponse: EtcdMessage {
    /// Removes the field that can be long, and returns its encoding, to be sent after the other
    /// fields.
    fn take_long_field(&mut self, _: Framing) -> Option<EncodedChunks> {
        None
    }
}

macro_rules! without_long_field {
    ($($message:ty),+) => { $(impl EtcdResponse for $message {})+ };
}

macro_rules! with_long_list {
    ($($message:ty { $list:ident = $tag:literal }),+) => { $(
        impl EtcdResponse for $message {
            fn take_long_field(&mut self, framing: Framing) -> Option<EncodedChunks> {
                Some(framing.list($tag, stringify!($list), std::mem::take(&mut self.$list)))
            }
        }
    )+ };
}

without_long_field!(AlarmResponse, AuthenticateResponse, Done, Event, KeyValue, LeaseResponse);
without_long_field!(LeasesResponse, MemberListResponse, PutResponse, StatusResponse);
without_long_field!(CampaignResponse, HashResponse, LeaderResponse, LockResponse);
without_long_field!(TimeToLiveResponse);
with_long_list!(RangeResponse { kvs = 2 }, DeleteResponse { prev_kvs = 3 });
with_long_list!(TxnResponse { responses = 3 }, WatchResponse { events = 11 });

impl EtcdResponse for RangeStreamResponse {
    fn take_long_field(&mut self, framing: Framing) -> Option<EncodedChunks> {
        Some(framing.field(1, "range_response", self.range_response.take()?))
    }
}

impl EtcdResponse for ResponseOp {
    fn take_long_field(&mut self, framing: Framing) -> Option<EncodedChunks> {
        Some(match self.response.take()? {
            Response::ResponseRange(one) => framing.field(1, "response_range", one),
            Response::ResponsePut(one) => framing.field(2, "response_put", one),
            Response::ResponseDeleteRange(one) => framing.field(3, "response_delete_range", one),
            Response::ResponseTxn(one) => framing.field(4, "response_txn", one),
        })
    }
}

impl Framing {
    /// Encodes the whole message into one buffer.
    pub fn frame(self, message: &impl EtcdMessage, is_streamed: bool) -> Vec<u8> {
        let (mut frame, end) = self.delimiters(message, is_streamed);
        self.append(message, &mut frame);
        frame.extend(end);
        frame
    }

    pub fn chunks(self, message: impl EtcdResponse, is_streamed: bool) -> EncodedChunks {
        if message.encoded_len() <= SLICE_BYTES {
            return Box::new(once(self.frame(&message, is_streamed)));
        }
        let (start, end) = self.delimiters(&message, is_streamed);
        Box::new(once(start).chain(self.encode(message)).chain([end.into()]))
    }

    /// The bytes that come before and after a message.
    fn delimiters(self, message: &impl EtcdMessage, is_streamed: bool) -> (Vec<u8>, &'static [u8]) {
        match self {
            Self::Grpc => {
                let length = message.encoded_len();
                let mut prefix = Vec::with_capacity(PREFIX_BYTES + length.min(SLICE_BYTES));
                prefix.push(0);
                prefix.extend((length as u32).to_be_bytes());
                (prefix, b"")
            }
            Self::Json if is_streamed => (br#"{"result":"#.into(), b"}\n"),
            Self::Json => (Vec::new(), b"\n"),
        }
    }

    /// Neither encoder can fail when writing to a vector.
    fn append(self, message: &impl EtcdMessage, bytes: &mut Vec<u8>) {
        match self {
            Self::Grpc => _ = message.encode(bytes),
            Self::Json => _ = serde_json::to_writer(bytes, message),
        }
    }

    fn encode(self, mut message: impl EtcdResponse) -> EncodedChunks {
        let is_long = message.encoded_len() > SLICE_BYTES;
        let long_field = is_long.then(|| message.take_long_field(self)).flatten();
        let mut others = Vec::new();
        self.append(&message, &mut others);
        match (long_field, self) {
            (None, _) => Box::new(once(others)),
            (Some(field), Self::Grpc) => Box::new(once(others).chain(field)),
            (Some(field), Self::Json) => {
                others.pop();
                others.extend((others != b"{").then_some(b','));
                Box::new(once(others).chain(field).chain([b"}".into()]))
            }
        }
    }

    fn field(self, tag: u32, name: &str, value: impl EtcdResponse) -> EncodedChunks {
        let mut start = Vec::new();
        match self {
            Self::Grpc => {
                encode_key(tag, WireType::LengthDelimited, &mut start);
                encode_varint(value.encoded_len() as u64, &mut start);
            }
            Self::Json => start.extend(format!("\"{name}\":").bytes()),
        }
        Box::new(once(start).chain(self.encode(value)))
    }

    fn list(self, tag: u32, name: &'static str, items: Vec<impl EtcdResponse>) -> EncodedChunks {
        if self == Self::Grpc {
            return Box::new(items.into_iter().flat_map(move |item| self.field(tag, name, item)));
        }
        let items = items.into_iter().enumerate().flat_map(move |(index, item)| {
            (index > 0).then(|| b",".into()).into_iter().chain(self.encode(item))
        });
        Box::new(once(format!("\"{name}\":[").into_bytes()).chain(items).chain([b"]".into()]))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use troika_etcd_proto::Header;

    use super::*;

    fn kvs(count: usize) -> Vec<KeyValue> {
        let one = |index: usize| KeyValue {
            key: index.to_string().into(),
            value: vec![index as u8; 50_000].into(),
            ..KeyValue::default()
        };
        (0..count).map(one).collect()
    }

    #[track_caller]
    fn assert_same_in_short_chunks<M: EtcdResponse + Clone + PartialEq>(
        message: M,
        is_streamed: bool,
    ) {
        let [grpc, json] = [Framing::Grpc, Framing::Json].map(|framing| {
            let chunks: Vec<_> = framing.chunks(message.clone(), is_streamed).collect();
            assert!(chunks.iter().all(|chunk| chunk.len() < 2 * SLICE_BYTES));
            (chunks.concat(), framing.frame(&message, is_streamed))
        });
        assert_eq!(
            (grpc.0.len(), &grpc.0[..PREFIX_BYTES]),
            (grpc.1.len(), &grpc.1[..PREFIX_BYTES])
        );
        assert!(M::decode(&grpc.0[PREFIX_BYTES..]).unwrap() == message);
        let parsed = |text: &[u8]| serde_json::from_slice::<Value>(text).unwrap();
        assert!(parsed(&json.0) == parsed(&json.1) && json.0.ends_with(b"}\n"));
    }

    #[test]
    fn a_long_response_decodes_the_same_when_encoded_in_chunks() {
        let header = Some(Header { revision: 7, ..Header::default() });
        let range = RangeResponse { header, kvs: kvs(20), more: true, count: 99 };
        assert_same_in_short_chunks(range.clone(), false);

        let txn = |responses: Vec<Response>| TxnResponse {
            header,
            succeeded: true,
            responses: responses.into_iter().map(|it| ResponseOp { response: Some(it) }).collect(),
        };
        let long_put = KeyValue { value: vec![1; SLICE_BYTES].into(), ..KeyValue::default() };
        let inner = txn(vec![
            Response::ResponsePut(PutResponse { header, prev_kv: Some(long_put) }),
            Response::ResponseRange(RangeResponse::default()),
            Response::ResponseDeleteRange(DeleteResponse {
                prev_kvs: kvs(9),
                ..Default::default()
            }),
        ]);
        let outer = txn(vec![Response::ResponseRange(range), Response::ResponseTxn(inner)]);
        assert_same_in_short_chunks(outer, false);

        let events = kvs(9).into_iter().map(|kv| Event { kv: Some(kv), ..Event::default() });
        let events = events.collect();
        assert_same_in_short_chunks(WatchResponse { header, events, ..Default::default() }, true);
    }
}
