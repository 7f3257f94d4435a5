"""The options of every data set, model, condition and measure: frozen dataclasses, standard library only."""
