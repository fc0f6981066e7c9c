"""The Streamlit app and the command line. Both only present what `analysis` computes."""
