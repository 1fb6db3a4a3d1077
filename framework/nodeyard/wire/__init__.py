"""The API's public shapes. The client loads this package, so this file must import nothing."""
