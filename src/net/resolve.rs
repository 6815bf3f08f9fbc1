//! Name resolution that does not hold up a processor.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::{ptr, vec};

use greenlane_sync::cancel;

use crate::blocking;

/// The addresses that `address` stands for, as [`ToSocketAddrs::to_socket_addrs`] gives them.
///
/// A host name goes to the system's resolver inside [`blocking`], and that call
/// cannot be cancelled. Anything else, a program's own types included, is converted in place.
///
/// ```
/// let mut addresses = greenlane::net::resolve("localhost:80")?;
/// assert!(addresses.all(|address| address.ip().is_loopback()));
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn resolve<A: ToSocketAddrs>(address: A) -> io::Result<impl Iterator<Item = SocketAddr>> {
    let (named, literal) = match look_up(&address) {
        Some(named) => (Some(named?), None),
        None => (None, Some(address.to_socket_addrs()?)),
    };
    Ok(named.into_iter().flatten().chain(literal.into_iter().flatten()))
}

/// Tries `attempt` on each address in turn, and gives the first success or the last error.
pub(super) fn try_each<T>(
    addresses: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut last_error = None;
    for address in resolve(addresses)? {
        match attempt(address) {
            Err(error) if !cancel::is_cancelled() => last_error = Some(error),
            result => return result,
        }
    }
    Err(last_error.unwrap_or_else(no_address))
}

pub(super) fn no_address() -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, "the name or list stands for no address")
}

/// Resolves `address` if it is one of std's forms of a host name.
///
/// `A` need not be `Send`, so it cannot enter `blocking`; the text inside it can.
fn look_up<A>(address: &A) -> Option<io::Result<vec::IntoIter<SocketAddr>>> {
    let text =
        view::<&str, A>(address).copied().or_else(|| view::<String, A>(address).map(|s| &**s));
    if let Some(text) = text {
        return text.parse::<SocketAddr>().is_err().then(|| blocking(|| text.to_socket_addrs()));
    }
    let (host, port) = view::<(&str, u16), A>(address)
        .copied()
        .or_else(|| view::<(String, u16), A>(address).map(|(host, port)| (&**host, *port)))?;
    host.parse::<IpAddr>().is_err().then(|| blocking(|| (host, port).to_socket_addrs()))
}

/// The forms that [`view`] may look for: each is covariant in any lifetime that it has.
trait NameForm<'a>: 'a {}
impl<'a> NameForm<'a> for &'a str {}
impl<'a> NameForm<'a> for (&'a str, u16) {}
impl NameForm<'_> for String {}
impl NameForm<'_> for (String, u16) {}

/// `value` as a `T`, if it is a `T` or a reference to one. `Any` would demand `'static`.
fn view<'a, T: NameForm<'a>, A>(value: &'a A) -> Option<&'a T> {
    let pointer = ptr::from_ref(value);
    if typeid::of::<A>() == typeid::of::<T>() {
        // SAFETY: the types differ in lifetimes at most. Those in `A` outlive `'a`, and `T` is
        // covariant, so this only shortens them.
        Some(unsafe { &*pointer.cast::<T>() })
    } else if typeid::of::<A>() == typeid::of::<&T>() {
        // SAFETY: as above, for `&T`.
        Some(unsafe { *pointer.cast::<&T>() })
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::look_up;

    #[test]
    fn names_in_every_form_go_to_the_resolver_and_literals_do_not() {
        for (host, is_name) in [("localhost", true), ("127.0.0.1", false)] {
            let text = format!("{host}:80");
            let pair = (host.to_owned(), 80u16);
            let looked_up = [
                look_up(&text).is_some(),
                look_up(&&text).is_some(),
                look_up(&text.as_str()).is_some(),
                look_up(&&text.as_str()).is_some(),
                look_up(&pair).is_some(),
                look_up(&&pair).is_some(),
                look_up(&(host, 80u16)).is_some(),
                look_up(&&(host, 80u16)).is_some(),
            ];
            assert_eq!(looked_up, [is_name; 8]);
        }
    }
}
