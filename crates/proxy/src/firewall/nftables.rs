//! Writes the firewall's table over netlink, so that the image needs no `nft` program. `nft` would show it as:
//!
//! ```text
//! table ip sandboxrun-firewall {
//!     set sandboxes { type ipv4_addr; flags timeout; elements = { ... } }
//!     chain input {
//!         type filter hook input priority 0
//!         ip saddr @sandboxes tcp dport 30000-32767 reject
//!         ip saddr @sandboxes udp dport 30000-32767 reject
//!     }
//! }
//! ```
//!
//! The numbers are those of `linux/netlink.h` and `linux/netfilter/nf_tables.h`.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::time::Duration;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const TABLE: &str = "sandboxrun-firewall";
const SET: &str = "sandboxes";
const CHAIN: &str = "input";

const NFNL_SUBSYS_NFTABLES: u16 = 10;
const NFNL_MSG_BATCH_BEGIN: u16 = 16;
const NFNL_MSG_BATCH_END: u16 = 17;
const NFT_MSG_NEWTABLE: u16 = 0;
const NFT_MSG_DELTABLE: u16 = 2;
const NFT_MSG_NEWCHAIN: u16 = 3;
const NFT_MSG_NEWRULE: u16 = 6;
const NFT_MSG_NEWSET: u16 = 9;
const NFT_MSG_NEWSETELEM: u16 = 12;
const NLM_F_REQUEST: u16 = 0x1;
const NLM_F_ACK: u16 = 0x4;
const NLM_F_CREATE: u16 = 0x400;
const NLA_F_NESTED: u16 = 0x8000;
const NFPROTO_IPV4: u8 = 2;
const IPPROTO_TCP: u8 = 6;
const IPPROTO_UDP: u8 = 17;
/// The expressions of a rule pass their values to each other through this register.
const NFT_REG_1: u32 = 1;
const HEADER_BYTES: usize = 16;
/// An attribute's length has 16 bits, so a long list of elements is split into several messages.
const ELEMENTS_IN_A_MESSAGE: usize = 1000;

/// Replaces the table in one transaction. The kernel drops each address after its time, so the table of a firewall that
/// was uninstalled soon matches nothing.
pub fn close(addresses: &BTreeMap<Ipv4Addr, Duration>, ports: &RangeInclusive<u16>) -> io::Result<()> {
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, Some(netlink::NETFILTER))?;
    net::send(&socket, &batch(addresses, ports), SendFlags::empty())?;

    // The kernel has answered by the time that `send` returns: with the first error, or else with the one acknowledgement.
    let mut answer = [0; HEADER_BYTES + 4];
    net::recv(&socket, &mut answer, RecvFlags::DONTWAIT)?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(-code)),
    }
}

fn batch(addresses: &BTreeMap<Ipv4Addr, Duration>, ports: &RangeInclusive<u16>) -> Vec<u8> {
    const NFTA_TABLE_NAME: u16 = 1;
    let table = [text(NFTA_TABLE_NAME, TABLE)];
    let addresses: Vec<_> = addresses.iter().collect();
    let mut messages = vec![
        message(NFNL_MSG_BATCH_BEGIN, 0, &[]),
        // Deleting a table that does not exist is an error, so it is made first.
        command(NFT_MSG_NEWTABLE, NLM_F_CREATE, &table),
        command(NFT_MSG_DELTABLE, 0, &table),
        command(NFT_MSG_NEWTABLE, NLM_F_CREATE, &table),
        command(NFT_MSG_NEWCHAIN, NLM_F_CREATE, &chain()),
        command(NFT_MSG_NEWSET, NLM_F_CREATE, &set()),
    ];
    let additions = addresses.chunks(ELEMENTS_IN_A_MESSAGE).map(elements);
    messages.extend(additions.map(|addition| command(NFT_MSG_NEWSETELEM, NLM_F_CREATE, &addition)));
    messages.extend([
        command(NFT_MSG_NEWRULE, NLM_F_CREATE, &rule(IPPROTO_UDP, ports)),
        command(NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_ACK, &rule(IPPROTO_TCP, ports)),
        message(NFNL_MSG_BATCH_END, 0, &[]),
    ]);
    messages.concat()
}

fn chain() -> [Vec<u8>; 4] {
    const NFTA_CHAIN_TABLE: u16 = 1;
    const NFTA_CHAIN_NAME: u16 = 3;
    const NFTA_CHAIN_HOOK: u16 = 4;
    const NFTA_CHAIN_TYPE: u16 = 7;
    const NFTA_HOOK_HOOKNUM: u16 = 1;
    const NFTA_HOOK_PRIORITY: u16 = 2;
    const NF_INET_LOCAL_IN: u32 = 1;
    [
        text(NFTA_CHAIN_TABLE, TABLE),
        text(NFTA_CHAIN_NAME, CHAIN),
        nested(NFTA_CHAIN_HOOK, &[number(NFTA_HOOK_HOOKNUM, NF_INET_LOCAL_IN), number(NFTA_HOOK_PRIORITY, 0)]),
        text(NFTA_CHAIN_TYPE, "filter"),
    ]
}

fn set() -> [Vec<u8>; 6] {
    const NFTA_SET_TABLE: u16 = 1;
    const NFTA_SET_NAME: u16 = 2;
    const NFTA_SET_FLAGS: u16 = 3;
    const NFTA_SET_KEY_TYPE: u16 = 4;
    const NFTA_SET_KEY_LEN: u16 = 5;
    const NFTA_SET_ID: u16 = 10;
    const NFT_SET_TIMEOUT: u32 = 0x10;
    /// The kernel only stores this, for `nft` to print the keys by.
    const TYPE_IPADDR: u32 = 7;
    [
        text(NFTA_SET_TABLE, TABLE),
        text(NFTA_SET_NAME, SET),
        number(NFTA_SET_FLAGS, NFT_SET_TIMEOUT),
        number(NFTA_SET_KEY_TYPE, TYPE_IPADDR),
        number(NFTA_SET_KEY_LEN, 4),
        number(NFTA_SET_ID, 1),
    ]
}

fn elements(addresses: &[(&Ipv4Addr, &Duration)]) -> [Vec<u8>; 3] {
    const NFTA_SET_ELEM_LIST_TABLE: u16 = 1;
    const NFTA_SET_ELEM_LIST_SET: u16 = 2;
    const NFTA_SET_ELEM_LIST_ELEMENTS: u16 = 3;
    const NFTA_SET_ELEM_KEY: u16 = 1;
    const NFTA_SET_ELEM_TIMEOUT: u16 = 4;
    let element = |(address, time): &(&Ipv4Addr, &Duration)| {
        let millis = time.as_secs().saturating_mul(1000);
        item(&[value(NFTA_SET_ELEM_KEY, &address.octets()), attribute(NFTA_SET_ELEM_TIMEOUT, &millis.to_be_bytes())])
    };
    [
        text(NFTA_SET_ELEM_LIST_TABLE, TABLE),
        text(NFTA_SET_ELEM_LIST_SET, SET),
        nested(NFTA_SET_ELEM_LIST_ELEMENTS, &addresses.iter().map(element).collect::<Vec<_>>()),
    ]
}

fn rule(protocol: u8, ports: &RangeInclusive<u16>) -> [Vec<u8>; 3] {
    const NFTA_RULE_TABLE: u16 = 1;
    const NFTA_RULE_CHAIN: u16 = 2;
    const NFTA_RULE_EXPRESSIONS: u16 = 4;
    const NFTA_LOOKUP_SET: u16 = 1;
    const NFTA_LOOKUP_SREG: u16 = 2;
    const NFTA_META_DREG: u16 = 1;
    const NFTA_META_KEY: u16 = 2;
    const NFTA_REJECT_TYPE: u16 = 1;
    const NFTA_REJECT_ICMP_CODE: u16 = 2;
    const NFT_META_L4PROTO: u32 = 16;
    const NFT_PAYLOAD_NETWORK_HEADER: u32 = 1;
    const NFT_PAYLOAD_TRANSPORT_HEADER: u32 = 2;
    const NFT_CMP_EQ: u32 = 0;
    const NFT_CMP_LTE: u32 = 3;
    const NFT_CMP_GTE: u32 = 5;
    const NFT_REJECT_ICMP_UNREACH: u32 = 0;
    const ICMP_PORT_UNREACH: u8 = 3;
    let source_address = load(NFT_PAYLOAD_NETWORK_HEADER, 12, 4);
    let destination_port = load(NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2);
    let refusal =
        [number(NFTA_REJECT_TYPE, NFT_REJECT_ICMP_UNREACH), attribute(NFTA_REJECT_ICMP_CODE, &[ICMP_PORT_UNREACH])];
    let expressions = [
        source_address,
        expression("lookup", &[text(NFTA_LOOKUP_SET, SET), number(NFTA_LOOKUP_SREG, NFT_REG_1)]),
        expression("meta", &[number(NFTA_META_DREG, NFT_REG_1), number(NFTA_META_KEY, NFT_META_L4PROTO)]),
        compare(NFT_CMP_EQ, &[protocol]),
        destination_port,
        compare(NFT_CMP_GTE, &ports.start().to_be_bytes()),
        compare(NFT_CMP_LTE, &ports.end().to_be_bytes()),
        expression("reject", &refusal),
    ];
    [text(NFTA_RULE_TABLE, TABLE), text(NFTA_RULE_CHAIN, CHAIN), nested(NFTA_RULE_EXPRESSIONS, &expressions)]
}

fn load(header: u32, offset: u32, length: u32) -> Vec<u8> {
    const NFTA_PAYLOAD_DREG: u16 = 1;
    const NFTA_PAYLOAD_BASE: u16 = 2;
    const NFTA_PAYLOAD_OFFSET: u16 = 3;
    const NFTA_PAYLOAD_LEN: u16 = 4;
    let fields = [
        number(NFTA_PAYLOAD_DREG, NFT_REG_1),
        number(NFTA_PAYLOAD_BASE, header),
        number(NFTA_PAYLOAD_OFFSET, offset),
        number(NFTA_PAYLOAD_LEN, length),
    ];
    expression("payload", &fields)
}

fn compare(operator: u32, with: &[u8]) -> Vec<u8> {
    const NFTA_CMP_SREG: u16 = 1;
    const NFTA_CMP_OP: u16 = 2;
    const NFTA_CMP_DATA: u16 = 3;
    expression("cmp", &[number(NFTA_CMP_SREG, NFT_REG_1), number(NFTA_CMP_OP, operator), value(NFTA_CMP_DATA, with)])
}

fn expression(name: &str, fields: &[Vec<u8>]) -> Vec<u8> {
    const NFTA_EXPR_NAME: u16 = 1;
    const NFTA_EXPR_DATA: u16 = 2;
    item(&[text(NFTA_EXPR_NAME, name), nested(NFTA_EXPR_DATA, fields)])
}

fn item(fields: &[Vec<u8>]) -> Vec<u8> {
    const NFTA_LIST_ELEM: u16 = 1;
    nested(NFTA_LIST_ELEM, fields)
}

fn value(kind: u16, bytes: &[u8]) -> Vec<u8> {
    const NFTA_DATA_VALUE: u16 = 1;
    nested(kind, &[attribute(NFTA_DATA_VALUE, bytes)])
}

fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NLA_F_NESTED, &attributes.concat())
}

fn text(kind: u16, text: &str) -> Vec<u8> {
    attribute(kind, &[text.as_bytes(), &[0]].concat())
}

fn number(kind: u16, number: u32) -> Vec<u8> {
    attribute(kind, &number.to_be_bytes())
}

fn attribute(kind: u16, payload: &[u8]) -> Vec<u8> {
    let length = u16::try_from(payload.len() + 4).expect("a message has few enough elements");
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), payload].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn command(kind: u16, flags: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    message((NFNL_SUBSYS_NFTABLES << 8) | kind, flags, attributes)
}

/// A `nlmsghdr` with no sequence number and no sender, a `nfgenmsg`, and the attributes.
fn message(kind: u16, flags: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    let body = [&[NFPROTO_IPV4, 0][..], &NFNL_SUBSYS_NFTABLES.to_be_bytes(), &attributes.concat()].concat();
    let length = u32::try_from(HEADER_BYTES + body.len()).expect("attributes are short");
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &(NLM_F_REQUEST | flags).to_ne_bytes(), &[0; 8], &body].concat()
}
