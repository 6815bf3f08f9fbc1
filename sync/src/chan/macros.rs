//! `select!` and `select_biased!`.

/// Waits for one of several channel operations, and runs its arm.
///
/// | Arm | Runs when |
/// |---|---|
/// | `recv(receiver) -> result => body` | A message is received, or receiving fails |
/// | `send(sender, message) -> result => body` | The message is sent, or sending fails |
/// | `default => body` | No operation is ready |
/// | `default(timeout) => body` | No operation becomes ready in time |
///
/// Among ready operations each is as likely to be chosen. Senders and receivers are evaluated once,
/// in order; a `message` only if its arm is chosen. If the caller would wait and is cancelled, one arm
/// runs with an error: see [cancellation](crate::chan#cancellation).
///
/// ```
/// use std::time::Duration;
/// use greenlane::{chan, select};
///
/// let (_requests, inbox) = chan::bounded::<u32>(1);
/// let (outbox, replies) = chan::bounded(1);
/// select! {
///     recv(inbox) -> request => panic!("nobody sent {request:?}"),
///     send(outbox, "hello") -> sent => sent.unwrap(),
///     default(Duration::from_secs(1)) => panic!("there was room"),
/// }
/// assert_eq!(replies.recv(), Ok("hello"));
/// ```
///
/// There is at most one `default`:
///
/// ```compile_fail
/// greenlane::select! { default => (), default => () }
/// ```
#[macro_export]
macro_rules! select {
    ($($arms:tt)*) => { $crate::__select!(@parse Fair [] [] $($arms)*) };
}

/// As [`select!`], but among ready operations the first is chosen.
///
/// ```
/// use greenlane::chan::{self, select_biased};
///
/// let (sender, receiver) = chan::unbounded();
/// sender.send(1).unwrap();
/// select_biased! {
///     recv(receiver) -> message => assert_eq!(message, Ok(1)),
///     send(sender, 2) -> _ => unreachable!(),
/// }
/// ```
#[macro_export]
macro_rules! select_biased {
    ($($arms:tt)*) => { $crate::__select!(@parse Biased [] [] $($arms)*) };
}

/// `@parse` sorts the arms into `[operations] [default]`; `@bind` evaluates each end and numbers it,
/// and then chooses.
#[doc(hidden)]
#[macro_export]
macro_rules! __select {
    (@parse $order:ident [] []) => { ::core::compile_error!("`select!` needs at least one arm") };
    (@parse $order:ident $operations:tt []) => {
        $crate::__select!(@bind $order $operations [] (0) [
            ($crate::chan::__private::Patience::Until(::core::option::Option::None))
            ::core::unreachable!("a select without a deadline cannot time out")
        ])
    };
    (@parse $order:ident $operations:tt $default:tt) => { $crate::__select!(@bind $order $operations [] (0) $default) };

    (@parse $order:ident $operations:tt [] default $(($($timeout:expr $(,)?)?))? => $body:expr $(, $($rest:tt)*)?) => {
        $crate::__select!(@parse $order $operations [($crate::__select!(@patience $($($timeout)?)?)) $body] $($($rest)*)?)
    };
    (@parse $order:ident $operations:tt [] default $(($($timeout:expr $(,)?)?))? => $body:block $($rest:tt)*) => {
        $crate::__select!(@parse $order $operations [($crate::__select!(@patience $($($timeout)?)?)) $body] $($rest)*)
    };
    (@parse $order:ident $operations:tt [$($default:tt)+] default $($rest:tt)*) => {
        ::core::compile_error!("`select!` can have only one `default` arm")
    };
    (@parse $order:ident [$($operations:tt)*] $default:tt $verb:ident $arguments:tt -> $result:pat => $body:expr $(, $($rest:tt)*)?) => {
        $crate::__select!(@parse $order [$($operations)* ($verb $arguments ($result) $body)] $default $($($rest)*)?)
    };
    (@parse $order:ident [$($operations:tt)*] $default:tt $verb:ident $arguments:tt -> $result:pat => $body:block $($rest:tt)*) => {
        $crate::__select!(@parse $order [$($operations)* ($verb $arguments ($result) $body)] $default $($rest)*)
    };

    (@patience) => { $crate::chan::__private::Patience::None };
    (@patience $timeout:expr) => { $crate::chan::__private::Patience::timeout($timeout) };

    // A `match` keeps an end that is a temporary alive. Each expansion's `end` is a variable of its own.
    (@bind $order:ident [(recv($end:expr $(,)?) $result:tt $body:expr) $($rest:tt)*] [$($bound:tt)*] ($index:expr) $default:tt) => {
        match &$end {
            end => {
                let end: &$crate::chan::Receiver<_> = end;
                $crate::__select!(@bind $order [$($rest)*] [$($bound)* (recv end () ($index) $result $body)] ($index + 1) $default)
            }
        }
    };
    (@bind $order:ident [(send($end:expr, $message:expr $(,)?) $result:tt $body:expr) $($rest:tt)*] [$($bound:tt)*] ($index:expr) $default:tt) => {
        match &$end {
            end => {
                let end: &$crate::chan::Sender<_> = end;
                $crate::__select!(@bind $order [$($rest)*] [$($bound)* (send end ($message) ($index) $result $body)] ($index + 1) $default)
            }
        }
    };
    (@bind $order:ident [] [$(($verb:ident $end:ident ($($message:expr)?) ($index:expr) ($result:pat) $body:expr))*] $count:tt [($patience:expr) $default:expr]) => {{
        let chosen = $crate::chan::__private::choose(
            &mut [$($crate::chan::__private::Case::$verb($end, $index)),*],
            $crate::chan::__private::Order::$order,
            $patience,
        );
        // The choice is used up before any body runs, so that a body may move or replace an end.
        let index = chosen.as_ref().map($crate::chan::SelectedOperation::index);
        $(if index == ::core::option::Option::Some($index) {
            let result = chosen.unwrap().$verb($end $(, $message)?);
            let $result = result;
            $body
        } else)* {
            ::core::mem::drop((chosen, index));
            $default
        }
    }};

    ($($malformed:tt)*) => {
        ::core::compile_error!(
            "each arm of `select!` is `recv(receiver) -> result => body`, `send(sender, message) -> result => body`, \
             `default => body` or `default(timeout) => body`, with a comma after a body that is not a block"
        )
    };
}
