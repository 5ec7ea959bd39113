//! A program's DNS question, and the messages made from it. Nothing that the program wrote is passed on but
//! the name, in lower case, and the type: ids, flags, options and trailing bytes could all carry data.

use std::net::IpAddr;

use domain::base::iana::{Class, Opcode, Rcode};
use domain::base::{Message, MessageBuilder, Name, Rtype, ToName};
use domain::rdata::{A, Aaaa};

const HEADER_BYTES: usize = 12;
/// What is safe from fragmentation on any network.
const UDP_BYTES: u16 = 1232;

pub struct Question {
    asked: Message<Vec<u8>>,
    name: Name<Vec<u8>>,
    qtype: Rtype,
    /// The id that the resolver sees.
    id: u16,
}

impl Question {
    /// `None` unless it is one ordinary question.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let asked = Message::from_octets(bytes.to_vec()).ok()?;
        let (header, question) = (asked.header(), asked.sole_question().ok()?);
        let (name, qtype) = (question.qname().to_canonical_name(), question.qtype());
        let ordinary = !header.qr() && header.opcode() == Opcode::QUERY && question.qclass() == Class::IN;
        let id = getrandom::u32().ok()? as u16;
        (ordinary && !question.qname().is_compressed()).then_some(Self { asked, name, qtype, id })
    }

    /// As in a zone file, in lower case, with no final dot.
    pub fn host(&self) -> String {
        self.name.to_string()
    }

    pub fn for_resolver(&self) -> Option<Vec<u8>> {
        let mut message = MessageBuilder::new_vec().question();
        message.header_mut().set_id(self.id);
        message.header_mut().set_rd(true);
        message.push((&self.name, self.qtype)).ok()?;
        let mut message = message.additional();
        if self.asked.opt().is_some_and(|options| options.udp_payload_size() >= UDP_BYTES) {
            let set_size = |options: &mut domain::base::message_builder::OptBuilder<_>| {
                options.set_udp_payload_size(UDP_BYTES);
                Ok(())
            };
            message.opt(set_size).ok()?;
        }
        Some(message.finish())
    }

    /// If `reply` answers [`Self::for_resolver`]: the same as an answer to the program, and its addresses.
    pub fn accept(&self, mut reply: Vec<u8>) -> Option<(Vec<u8>, Vec<IpAddr>)> {
        let message = Message::from_slice(&reply).ok()?;
        let (header, question) = (message.header(), message.sole_question().ok()?);
        let ours =
            header.id() == self.id && question.qtype() == self.qtype && question.qname().name_eq(&self.name);
        if !header.qr() || !ours || question.qname().is_compressed() {
            return None;
        }
        let answer = message.answer().ok()?;
        let v4 = answer.limit_to::<A>().map_while(Result::ok).map(|record| record.data().addr().into());
        let v6 =
            answer.limit_to::<Aaaa>().map_while(Result::ok).map(|record| record.data().addr().to_canonical());
        let addresses = v4.chain(v6).collect();
        // The program looks for its own id and its own spelling of the name.
        for part in [0..2, HEADER_BYTES..HEADER_BYTES + self.name.len()] {
            reply.get_mut(part.clone())?.copy_from_slice(self.asked.as_slice().get(part)?);
        }
        Some((reply, addresses))
    }

    pub fn no_such_name(&self) -> Option<Vec<u8>> {
        self.without_answer(Rcode::NXDOMAIN)
    }

    pub fn failure(&self) -> Option<Vec<u8>> {
        self.without_answer(Rcode::SERVFAIL)
    }

    fn without_answer(&self, code: Rcode) -> Option<Vec<u8>> {
        let mut reply = MessageBuilder::new_vec().start_answer(&self.asked, code).ok()?;
        reply.header_mut().set_ra(true);
        Some(reply.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASKED: &[u8] = b"\x12\x34\x01\x70\0\x01\0\0\0\0\0\0\x03ApI\x04TesT\0\0\x01\0\x01hidden";

    #[test]
    fn only_name_and_type_go_out_and_the_answer_comes_back_as_asked() {
        let question = Question::parse(ASKED).unwrap();
        let mut sent = question.for_resolver().unwrap();
        assert_eq!(
            (question.host().as_str(), &sent[2..]),
            ("api.test", &b"\x01\0\0\x01\0\0\0\0\0\0\x03api\x04test\0\0\x01\0\x01"[..])
        );
        assert!(question.accept(sent.clone()).is_none(), "a question is no answer");

        (sent[2], sent[7]) = (0x81, 1);
        sent.extend(b"\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04\xc0\0\x02\x01");
        let (reply, addresses) = question.accept(sent.clone()).unwrap();
        assert_eq!((&reply[..2], &reply[12..26]), (&ASKED[..2], &ASKED[12..26]));
        assert_eq!(addresses, [IpAddr::from([192, 0, 2, 1])]);
        for at in [0, 13, 23] {
            let mut forged = sent.clone();
            forged[at] ^= 2;
            assert!(question.accept(forged).is_none(), "byte {at}");
        }
    }

    #[test]
    fn damaged_messages_never_panic() {
        let (mut dice, good) = (fastrand::Rng::with_seed(53), Question::parse(ASKED).unwrap());
        for _ in 0..50_000 {
            let mut bytes = ASKED[..dice.usize(1..=ASKED.len())].to_vec();
            for _ in 0..dice.usize(..3) {
                let at = dice.usize(..bytes.len());
                bytes[at] = dice.u8(..);
            }
            if let Some(question) = Question::parse(&bytes) {
                assert!(question.for_resolver().is_some() && question.no_such_name().is_some());
            }
            good.accept(bytes);
        }
    }
}
