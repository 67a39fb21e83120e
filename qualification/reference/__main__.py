from qualification.reference import main
from qualification.reference.training import settings

if __name__ == "__main__":
    main.train(settings.parse())
