"""The gate of `tailwise promote`: is a candidate surely no worse, and are its forecasts right?"""
