from sb3_reinforce.cli import main

if __name__ == "__main__":
    main()
