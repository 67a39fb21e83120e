from qualification.reference import main, settings

if __name__ == "__main__":
    main.train(settings.parse())
