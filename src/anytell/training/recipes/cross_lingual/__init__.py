"""Cross-lingual methods: XNLI classifiers, MUSE word alignment, and XLM and XLM-R pretraining."""
