"""The words that passes and stages share: errors, number formats, layers and the plan."""
