"""The HTTP service. A request goes from `app` to `desk`, through `choices` to `ledger`, and back."""
