//! Error types that carry only a message, for failures that callers need not tell apart.

/// Declares an error type that holds a message. An error whose causes a caller must tell apart is
/// an enum instead.
///
/// It converts from and into a `String`, so that `?` can make it a part of a longer message.
#[macro_export]
#[doc(hidden)]
macro_rules! message_error {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub struct $name(String);

        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl ::std::error::Error for $name {}

        impl From<String> for $name {
            fn from(message: String) -> Self {
                Self(message)
            }
        }

        impl From<&str> for $name {
            fn from(message: &str) -> Self {
                Self(message.into())
            }
        }

        impl From<$name> for String {
            fn from(error: $name) -> Self {
                error.0
            }
        }
    };
}

message_error! {
    /// A text is not a valid address, name, number or date. The message says what was expected.
    ParseError
}
