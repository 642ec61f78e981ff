"""Many runs, compared in pairs."""
