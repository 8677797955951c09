//! The requests of `Replicate`, in gRPC's framing but past tonic's codec, which copies each entry at both ends.
//!
//! The real body of the call travels beside an empty one, as an extension, until it has passed the generated code.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use ferrymq_proto::raft as pb;
use futures::{Stream, StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use prost::Message;
use prost::encoding::{self, WireType};
use tonic::body::Body;
use tonic::codegen::http;
use tonic::{Request, Status};

use crate::codec::MESSAGE_LEN_MAX;

const PATH: &str = "/ferrymq.raft.Peer/Replicate";
/// The length of gRPC's prefix, which holds a flag for compression and the message's length.
const PREFIX_LEN: usize = 5;
/// The least data that is sent as a frame of its own. Less is cheaper to copy.
const UNCOPIED_LEN_MIN: usize = 4 << 10;
const ENTRIES_FIELD: u32 = 3;
const DATA_FIELD: u32 = 2;

#[derive(Clone)]
struct Aside(Arc<Mutex<Body>>);

impl Aside {
    fn new(body: Body) -> Self {
        Self(Arc::new(Mutex::new(body)))
    }

    fn take(&self) -> Body {
        std::mem::take(&mut self.0.lock())
    }
}

/// Makes the argument for the generated client, with the encoded requests set aside.
pub(crate) fn call(
    requests: impl Stream<Item = pb::AppendRequest> + Send + 'static,
) -> Request<stream::Empty<pb::AppendRequest>> {
    let frames = requests.flat_map(|request| stream::iter(encode(request))).map(Frame::data);
    let mut call = Request::new(stream::empty());
    call.extensions_mut().insert(Aside::new(Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>)))));
    call
}

/// Puts the real body into a call, between the generated client and its channel.
pub(crate) fn put_back(mut call: http::Request<Body>) -> http::Request<Body> {
    if let Some(aside) = call.extensions_mut().remove::<Aside>() {
        *call.body_mut() = aside.take();
    }
    call
}

/// Takes the real body out of a call, in front of the generated server.
pub(crate) fn set_aside(mut call: http::Request<Body>) -> http::Request<Body> {
    if call.uri().path() == PATH {
        let aside = Aside::new(std::mem::take(call.body_mut()));
        call.extensions_mut().insert(aside);
    }
    call
}

/// What the generated server's handler reads in place of its argument. It ends when the connection does.
pub(crate) fn requests<T>(call: &Request<T>) -> impl Stream<Item = Result<pb::AppendRequest, Status>> + use<T> {
    let body = call.extensions().get::<Aside>().expect("the body has been set aside").take();
    stream::try_unfold((body.into_data_stream(), Pieces::default()), |(mut body, mut pieces)| async move {
        loop {
            if let Some(request) = pieces.decode()? {
                return Ok(Some((request, (body, pieces))));
            }
            let Some(Ok(piece)) = body.next().await else { return Ok(None) };
            pieces.push(piece);
        }
    })
}

fn encode(mut request: pb::AppendRequest) -> Vec<Bytes> {
    let (mut pieces, mut copied) = (Vec::new(), BytesMut::with_capacity(256));
    copied.put_u8(0);
    copied.put_u32(request.encoded_len() as u32);
    let entries = std::mem::take(&mut request.entries);
    request.encode_raw(&mut copied);
    for mut entry in entries {
        put_head(ENTRIES_FIELD, entry.encoded_len(), &mut copied);
        let data = if entry.data.len() < UNCOPIED_LEN_MIN { None } else { Some(std::mem::take(&mut entry.data)) };
        entry.encode_raw(&mut copied);
        if let Some(data) = data {
            put_head(DATA_FIELD, data.len(), &mut copied);
            pieces.extend([copied.split().freeze(), data]);
        }
    }
    pieces.extend((!copied.is_empty()).then(|| copied.freeze()));
    pieces
}

fn put_head(field: u32, len: usize, out: &mut BytesMut) {
    encoding::encode_key(field, WireType::LengthDelimited, out);
    encoding::encode_varint(len as u64, out);
}

/// The bytes that have arrived. Data that lies within one piece is decoded as a slice of it.
#[derive(Default)]
struct Pieces {
    /// The pieces in order, of which none is empty.
    pieces: VecDeque<Bytes>,
    len: usize,
    /// The length of the message whose prefix has been read.
    wanted_len: Option<usize>,
}

impl Pieces {
    fn push(&mut self, piece: Bytes) {
        self.len += piece.len();
        self.pieces.extend((!piece.is_empty()).then_some(piece));
    }

    fn decode(&mut self) -> Result<Option<pb::AppendRequest>, Status> {
        if self.wanted_len.is_none() && self.len >= PREFIX_LEN {
            let (is_compressed, len) = (self.get_u8() != 0, self.get_u32() as usize);
            if is_compressed || len > MESSAGE_LEN_MAX {
                let cause = format!("a peer's message is compressed, or has more than {MESSAGE_LEN_MAX} bytes");
                return Err(Status::invalid_argument(cause));
            }
            self.wanted_len = Some(len);
        }
        let Some(len) = self.wanted_len.take_if(|len| *len <= self.len) else { return Ok(None) };
        pb::AppendRequest::decode(self.take(len)).map(Some).map_err(|error| Status::invalid_argument(error.to_string()))
    }
}

impl Buf for Pieces {
    fn remaining(&self) -> usize {
        self.len
    }

    fn chunk(&self) -> &[u8] {
        self.pieces.front().map_or(&[], |piece| piece)
    }

    fn advance(&mut self, mut len: usize) {
        self.len -= len;
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= len) {
            len -= piece.len();
        }
        self.pieces.front_mut().into_iter().for_each(|piece| piece.advance(len));
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        if let Some(slice) = self.pieces.front().filter(|piece| piece.len() >= len).map(|piece| piece.slice(..len)) {
            self.advance(len);
            return slice;
        }
        let mut joined = BytesMut::with_capacity(len);
        joined.put(self.take(len));
        joined.freeze()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(lens: &[usize]) -> pb::AppendRequest {
        let id = |index| Some(pb::LogId { index, term: 2, leader: 3 });
        let entry = |&len: &usize| pb::Entry {
            meta: Some(pb::EntryMeta { id: id(len as u64), kind: None }),
            data: (0..len).map(|at| (at % 251) as u8).collect(),
        };
        pb::AppendRequest { vote: None, previous: id(1), entries: lens.iter().map(entry).collect(), committed: id(9) }
    }

    #[test]
    fn requests_are_plain_grpc_and_arrive_whole_however_they_are_cut() {
        let sent = [request(&[]), request(&[0, 70_000, 5, UNCOPIED_LEN_MIN]), Default::default(), request(&[9000, 1])];
        let framed = sent.clone().map(|request| encode(request).concat());
        for (request, framed) in sent.iter().zip(&framed) {
            assert_eq!((framed[0], (&framed[1..]).get_u32() as usize), (0, framed.len() - PREFIX_LEN));
            assert_eq!(pb::AppendRequest::decode(&framed[PREFIX_LEN..]).as_ref(), Ok(request));
        }
        for piece_len in [1, 3, 4096, 1 << 20] {
            let (mut pieces, mut received) = (Pieces::default(), Vec::new());
            for piece in framed.concat().chunks(piece_len) {
                pieces.push(Bytes::new());
                pieces.push(Bytes::copy_from_slice(piece));
                received.extend(std::iter::from_fn(|| pieces.decode().unwrap()));
            }
            assert_eq!(received, sent);
        }
    }

    #[test]
    fn large_data_is_never_copied() {
        let (sent, mut pieces) = (request(&[50_000]), Pieces::default());
        encode(sent.clone()).into_iter().for_each(|piece| pieces.push(piece));
        assert_eq!(pieces.decode().unwrap().unwrap().entries[0].data.as_ptr(), sent.entries[0].data.as_ptr());
    }

    #[test]
    fn what_is_no_request_is_refused() {
        for bad in [&[1, 0, 0, 0, 0][..], &[0, 2, 0, 0, 1], &[0, 0, 0, 0, 2, 0x1A, 9]] {
            let mut pieces = Pieces::default();
            pieces.push(Bytes::from_static(bad));
            assert!(pieces.decode().is_err(), "{bad:?}");
        }
    }
}
