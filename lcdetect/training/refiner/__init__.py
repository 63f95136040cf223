"""Training of refiners (the `second_look`): boosted forests that rescore and regress the cascade's candidate boxes."""
