"""The methods of `Client`, in one base class for each subject."""
