"""Label Studio: the tasks that go to it, and the annotations that come back."""
